#include "gradus/server/session/origin.h"

#include <fmt/format.h>

#include "gradus/core/base/digest.h"
#include "gradus/core/record.h"

namespace gradus::session {
namespace {

std::string InBrief(const core::Vector& vector) {
  if (vector.empty()) return "unset";
  if (vector.size() == 1) return fmt::format("{}", vector[0]);
  return fmt::format("[{}, ...] (digest {:016x})", vector[0], core::Digest(vector.bytes()));
}

}  // namespace

Origin::Origin(const Settings& asked, const core::Spec& resolved, const core::Vector& start)
    : stop_(resolved.stop) {
  terms_.Set("method", {resolved.method});

  terms_.Set("data_type", {std::string(core::NameOf(resolved.data_type))});
  for (const auto& [name, value] : resolved.hyperparameters) {
    terms_.Set(name, {fmt::format("{}", value), asked.spec.hyperparameters.Find(name) == nullptr});
  }
  terms_.Set("ephemeral", {asked.policy.ephemeral ? "true" : "false"});
  const std::optional<Micros> ttl = asked.policy.ttl;
  terms_.Set("ttl", {ttl ? fmt::format("{}s", static_cast<double>(*ttl) / 1e6) : "unset", !ttl});
  terms_.Set("bounds.lower", {InBrief(resolved.bounds.lower), resolved.bounds.lower.empty()});
  terms_.Set("bounds.upper", {InBrief(resolved.bounds.upper), resolved.bounds.upper.empty()});
  const auto by_digest = [this]<class T>(std::string_view name, const T& setting) {
    const bool unset = setting == T{};
    terms_.Set(
        name,
        {unset ? "unset" : fmt::format("(digest {:016x})", core::Record()(setting).Fingerprint()),
         unset});
  };
  by_digest("schedule", resolved.schedule);
  by_digest("clipping", resolved.clipping);
  by_digest("groups", resolved.groups);
  by_digest("workers", asked.policy.workers);
  terms_.Set("row_size", {std::to_string(resolved.row_size), resolved.row_size == 0});
  terms_.Set("initial_point", {InBrief(start.As(resolved.data_type))});
}

std::string Origin::Difference(const Origin& other) const {
  if (terms_.size() == 0) return "it was imported, so its first request is not known";
  for (const auto& [name, asked] : other.terms_) {
    const Term* first = terms_.Find(name);
    if (asked.defaulted && (first == nullptr || first->defaulted)) continue;
    if (first != nullptr && first->value == asked.value) continue;
    return fmt::format("it was created with {} {}, and this request has {}", name,
                       first != nullptr ? first->value : "unset", asked.value);
  }
  return "";
}

}  // namespace gradus::session
