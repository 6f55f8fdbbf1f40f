#include "gradus/core/format/v1/convert.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <cmath>

#include "gradus/core/format/snapshot.h"
#include "gradus/core/format/spec.h"
#include "gradus/core/linalg/algebra.h"

namespace gradus::format1 {
namespace {

namespace proto = format::proto;
using google::protobuf::util::TimeUtil;

std::optional<double> OptionalScalar(const State& old, std::string_view name) {
  const double* found = old.scalars.Find(name);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

// 0.1 kept its counters as doubles. One from a damaged file could hold anything.
uint64_t Count(const State& old, std::string_view name) {
  const double count = old.scalars[name];
  return count >= 0 && count < 0x1p53 ? static_cast<uint64_t>(count) : 0;
}

// Protobuf ends the process on a duration that is out of its range. One from a damaged file is
// clamped, so that the check of its setting refuses it.
google::protobuf::Duration ToDuration(int64_t microseconds) {
  constexpr int64_t kLongest = TimeUtil::kDurationMaxSeconds * 1'000'000;
  return TimeUtil::MicrosecondsToDuration(std::clamp(microseconds, -kLongest, kLongest));
}

core::RuleState ConvertRule(const State& old) {
  core::RuleState rule{.adapted_rate = OptionalScalar(old, "adapted_rate")};
  for (const auto& [name, vector] : old.vectors) {
    if (name != kPoint) rule.slots.Set(name, vector);
  }
  for (const char* name : {"beta1_power", "beta2_power", "decay_power", "mu_product"}) {
    if (const auto product = OptionalScalar(old, name)) rule.products.Set(name, *product);
  }
  return rule;
}

core::LinearCgState ConvertLinearCg(const State& old) {
  return {.iterate = old.vectors["iterate"],
          .gradient = old.vectors["gradient"],
          .gradient_is_true = old.scalars["confirmed"] != 0,
          .true_norm = OptionalScalar(old, "true_norm"),
          .first_norm = old.scalars["first_norm"]};
}

core::LineSearchState ConvertLineSearch(const State& old) {
  const auto& number = old.scalars;
  return {.options = {.initial_slope = number["first_slope"],
                      .wolfe_c2 = number["flatness"],
                      .max_step = number["max_step"],
                      .noise = number["noise"]},
          .low = {number["low_step"], number["low_change"], number["low_slope"]},
          .high = {number["high_step"], number["high_change"], number["high_slope"]},
          .step = number["step"],
          .bracketed = number["bracketed"] != 0,
          .samples = static_cast<uint32_t>(Count(old, "samples")),
          .width = number["width"],
          .older_width = number["older_width"]};
}

absl::StatusOr<core::SearchState> ConvertSearch(const State& old) {
  const auto& number = old.scalars;
  const auto& vector = old.vectors;
  core::SearchState search{
      .start = vector["iterate"],
      .iterate = {vector["iterate"], vector["gradient"], number["value"], number["norm"]},
      .best = {vector["best"], {}, number["best_value"], number["best_norm"]},
      .direction = vector["direction"],
      .lowest_trial = {vector["low_point"], vector["low_gradient"], number["low_value"]},
      .outdated = number["outdated"] != 0,
      .relative_noise = number["relative_noise"],
      .last_gain = {.iteration = old.progress.iterations, .value = number["value"]},
      .memory = {.last_step = number["last_step"]}};
  // The initial matrix of L-BFGS was a multiple of the identity.
  if (number["gamma"] > 0) search.memory.shapes = {{.weight = number["gamma"]}};
  if (number["searching"] != 0) search.line_search = ConvertLineSearch(old);
  // L-BFGS numbered its pairs as they came.
  constexpr uint64_t kMostPairs = 1000;
  const uint64_t first = Count(old, "first_pair");
  const uint64_t end = Count(old, "next_pair");
  if (end - first > kMostPairs || static_cast<double>(first) != number["first_pair"] ||
      static_cast<double>(end) != number["next_pair"])
    return core::Damaged("its count of pairs is impossible");
  for (uint64_t i = first; i < end; ++i) {
    const core::Vector& s = vector[fmt::format("s{}", i)];
    const core::Vector& y = vector[fmt::format("y{}", i)];
    if (s.size() != y.size()) return core::Damaged("the vectors of a pair differ in length");
    search.memory.pairs.push_back({s, y, core::Dot(s, y)});
  }
  return search;
}

void ConvertOrigin(const ServerState& server, proto::Origin& out) {
  for (const auto& [name, value, defaulted] : server.origin) {
    proto::Origin::Term& term = *out.add_terms();
    term.set_name(name);
    term.set_defaulted(defaulted || (name == "ephemeral" && value == "false"));
    term.set_value(value.starts_with("(digest ") ? std::string(kDigestMark) + value : value);
  }
  format::ToMessage(server.origin_stop, *out.mutable_stop());
}

void ConvertReceipt(const Receipt& old, uint64_t step, proto::Receipt& out) {
  out.set_worker(old.worker);
  out.set_number(old.number);
  out.set_digest(old.digest);
  out.set_step(step);
}

void ConvertProbe(const CurvatureProbe& old, format::VectorTable& table,
                  proto::CurvatureProbe& out) {
  out.set_seen(old.seen);
  for (const core::Vector& point : old.points) out.add_points(table.Add(point));
  for (const core::Vector& gradient : old.gradients) out.add_gradients(table.Add(gradient));
  for (const uint8_t verdict : old.verdicts) out.add_verdicts(verdict);
  out.set_flattest(old.flattest);
  out.set_stiffest(old.stiffest);
  out.set_quadratic(old.quadratic);
  if (old.step_rate) out.set_step_rate(*old.step_rate);
}

void ConvertServerState(const ServerState& server, format::Encoder& encoder) {
  proto::Snapshot& snapshot = *encoder.header().mutable_snapshot();
  ConvertPolicy(server.policy, *snapshot.mutable_settings()->mutable_spec());
  proto::ServerState& out = *snapshot.mutable_server();
  out.set_id(server.id);
  out.set_uid(server.uid);
  out.set_request_id(server.request_id);
  out.set_revision(server.revision);
  out.set_create_time(server.create_time);
  out.set_update_time(server.update_time);
  ConvertOrigin(server, *out.mutable_origin());
  for (const auto& [step, receipt] : server.recent_receipts)
    ConvertReceipt(receipt, step, *out.mutable_retry_window()->add_recent());
  for (const Receipt& receipt : server.latest_receipts)
    ConvertReceipt(receipt, 0, *out.mutable_retry_window()->add_latest());
  out.mutable_history()->set_doublings(server.history_doublings);
  for (const core::Progress& entry : server.history)
    format::ToMessage(entry, *out.mutable_history()->add_entries());
  ConvertProbe(server.probe, encoder.table(), *out.mutable_probe());
}

}  // namespace

absl::StatusOr<core::State> ConvertState(std::string_view method, const State& old) {
  GRADUS_ASSIGN_OR_RETURN(const core::MethodInfo* info, core::FindMethod(method));
  core::State state{
      .progress = old.progress,
      .requests = {{.point = old.vectors[kPoint], .want = old.want}},
      .trend = {OptionalScalar(old, "last_value"), OptionalScalar(old, "value_change")}};
  if (info->capabilities.element_wise) {
    state.method = ConvertRule(old);
  } else if (method == "cg_linear") {
    state.method = ConvertLinearCg(old);
  } else {
    GRADUS_ASSIGN_OR_RETURN(state.method, ConvertSearch(old));
  }
  return state;
}

void ConvertPolicy(const Policy& old, v1::SessionSpec& out) {
  out.set_ephemeral(old.ephemeral);
  if (old.ttl) *out.mutable_ttl() = ToDuration(*old.ttl);
  if (!old.workers) return;
  v1::Workers& workers = *out.mutable_workers();
  workers.set_count(old.workers->count);
  if (old.workers->asynchronous) {
    auto& mode = format::Choose(workers, &v1::Workers::set_allocated_asynchronous);
    if (old.workers->max_staleness) mode.set_max_staleness(*old.workers->max_staleness);
  } else {
    auto& mode = format::Choose(workers, &v1::Workers::set_allocated_rounds);
    mode.set_quorum(old.workers->quorum);
    *mode.mutable_timeout() = ToDuration(old.workers->timeout);
  }
}

std::string DescribeAsDigest(std::string_view name, const core::Spec& spec,
                             const v1::Workers& workers) {
  Fingerprint digest;
  if (name == "schedule") {
    digest(spec.schedule);
  } else if (name == "clipping") {
    digest(spec.clipping);
  } else if (name == "groups") {
    digest(spec.groups);
  } else {
    Workers old{.count = workers.count(),
                .asynchronous = workers.has_asynchronous(),
                .quorum = workers.rounds().quorum(),
                .timeout = TimeUtil::DurationToMicroseconds(workers.rounds().timeout())};
    if (workers.asynchronous().has_max_staleness())
      old.max_staleness = workers.asynchronous().max_staleness();
    digest(std::optional(old));
  }
  return fmt::format("{}(digest {:016x})", kDigestMark, digest.value());
}

absl::StatusOr<format::Decoder> ConvertSnapshot(const Snapshot& old) {
  const auto is_known = [](const core::Progress& entry) {
    return entry.state <= core::RunState::kStalled;
  };
  if (old.spec.data_type > core::DataType::kFloat32 ||
      (old.server && !std::ranges::all_of(old.server->history, is_known))) {
    return core::Damaged("a value in it is impossible");
  }
  GRADUS_ASSIGN_OR_RETURN(core::State state, ConvertState(old.spec.method, old.state));
  GRADUS_ASSIGN_OR_RETURN(const core::Run run, core::Run::Restore(old.spec, std::move(state)));
  format::Encoder encoder;
  format::WriteRun(run, encoder);
  if (old.server) ConvertServerState(*old.server, encoder);
  return format::Decoder(std::move(encoder));
}

}  // namespace gradus::format1
