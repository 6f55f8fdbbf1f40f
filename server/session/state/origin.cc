#include "gradus/server/session/state/origin.h"

#include "gradus/core/base/digest.h"
#include "gradus/core/format/spec.h"
#include "gradus/core/format/v1/convert.h"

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
  terms_.push_back({"method", resolved.method, false});
  terms_.push_back({"data_type", std::string(core::NameOf(resolved.data_type)), false});
  for (const auto& [name, value] : resolved.hyperparameters) {
    terms_.push_back(
        {name, fmt::format("{}", value), asked.spec.hyperparameters.Find(name) == nullptr});
  }

  v1::SessionSpec others = ToProtoWithoutVectors(resolved, asked.policy);
  others.clear_method();
  others.clear_data_type();
  others.clear_stop();
  others.clear_fingerprint();
  // A setting that is unset has no term.
  const auto given = format::SetFields(ToProtoWithoutVectors(asked.spec, asked.policy));
  for (const auto* field : format::SetFields(others)) {
    terms_.push_back({std::string(field->name()), format::DescribeSetting(others, field),
                      std::ranges::count(given, field) == 0});
  }

  const auto& [lower, upper] = resolved.bounds;
  if (!lower.empty()) terms_.push_back({"bounds.lower", InBrief(lower), false});
  if (!upper.empty()) terms_.push_back({"bounds.upper", InBrief(upper), false});
  if (!resolved.scales.empty()) terms_.push_back({"scales", InBrief(resolved.scales), false});
  terms_.push_back({"initial_point", InBrief(start.As(resolved.data_type)), false});
}

std::string Origin::Difference(const Settings& asked, const core::Spec& resolved,
                               const core::Vector& start) const {
  if (terms_.empty()) return "it was imported, so its first request is not known";
  const Origin other(asked, resolved, start);
  const auto find = [](const Origin& origin, const std::string& name) {
    const auto found = std::ranges::find(origin.terms_, name, &Term::name);
    return found != origin.terms_.end() ? *found : Term{name, "unset", true};
  };
  for (const Origin* origin : {&other, this}) {
    for (const Term& term : origin->terms_) {
      const Term first = find(*this, term.name);
      const Term now = find(other, term.name);
      if ((first.defaulted && now.defaulted) || first.value == now.value) continue;
      if (first.value.starts_with(format1::kDigestMark) &&
          first.value ==
              format1::DescribeAsDigest(term.name, resolved,
                                        ToProtoWithoutVectors(resolved, asked.policy).workers())) {
        continue;
      }
      return fmt::format("it was created with {} {}, and this request has {}", term.name,
                         first.value, now.value);
    }
  }
  return "";
}

}  // namespace gradus::session
