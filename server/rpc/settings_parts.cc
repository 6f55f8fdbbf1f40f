#include "gradus/server/rpc/settings_parts.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

namespace gradus::rpc {
namespace {

using Decay = core::Schedule::Decay;

template <class T>
std::optional<T> If(bool present, T value) {
  return present ? std::optional(value) : std::nullopt;
}

}  // namespace

session::Micros FromProto(const google::protobuf::Duration& duration) {
  constexpr int64_t kLongest = google::protobuf::util::TimeUtil::kDurationMaxSeconds;
  return std::clamp(duration.seconds(), -kLongest, kLongest) * 1'000'000 + duration.nanos() / 1000;
}

core::StopRules FromProto(const v1::StopRules& stop) {
  return {If(stop.has_gradient_tolerance(), stop.gradient_tolerance()),
          If(stop.has_value_tolerance(), stop.value_tolerance()),
          If(stop.has_max_steps(), stop.max_steps())};
}

void ToProto(const core::StopRules& stop, v1::StopRules& out) {
  if (stop.gradient_tolerance) out.set_gradient_tolerance(*stop.gradient_tolerance);
  if (stop.value_tolerance) out.set_value_tolerance(*stop.value_tolerance);
  if (stop.max_steps) out.set_max_steps(*stop.max_steps);
}

core::Schedule FromProto(const v1::Schedule& schedule) {
  const uint64_t warmup = schedule.warmup_steps();
  if (schedule.has_cosine())
    return {warmup, Decay::kCosine, schedule.cosine().steps(), schedule.cosine().final_factor()};
  if (schedule.has_linear())
    return {warmup, Decay::kLinear, schedule.linear().steps(), schedule.linear().final_factor()};
  if (schedule.has_staircase())
    return {warmup, Decay::kStaircase, schedule.staircase().every(), schedule.staircase().factor()};
  return {warmup};
}

void ToProto(const core::Schedule& schedule, v1::Schedule& out) {
  out.set_warmup_steps(schedule.warmup_steps);
  if (schedule.decay == Decay::kStaircase) {
    out.mutable_staircase()->set_every(schedule.steps);
    out.mutable_staircase()->set_factor(schedule.factor);
  } else if (schedule.decay != Decay::kNone) {
    v1::Schedule::Ramp& ramp =
        schedule.decay == Decay::kCosine ? *out.mutable_cosine() : *out.mutable_linear();
    ramp.set_steps(schedule.steps);
    ramp.set_final_factor(schedule.factor);
  }
}

core::Clipping FromProto(const v1::Clipping& clipping) {
  return {If(clipping.has_max_norm(), clipping.max_norm()),
          If(clipping.has_max_value(), clipping.max_value())};
}

void ToProto(const core::Clipping& clipping, v1::Clipping& out) {
  if (clipping.max_norm) out.set_max_norm(*clipping.max_norm);
  if (clipping.max_value) out.set_max_value(*clipping.max_value);
}

core::Group FromProto(const v1::Group& group) {
  return {group.name(), group.size(),
          If(group.has_learning_rate_scale(), group.learning_rate_scale()),
          If(group.has_weight_decay(), group.weight_decay()), group.frozen()};
}

void ToProto(const core::Group& group, v1::Group& out) {
  out.set_name(group.name);
  out.set_size(group.size);
  out.set_frozen(group.frozen);
  if (group.learning_rate_scale) out.set_learning_rate_scale(*group.learning_rate_scale);
  if (group.weight_decay) out.set_weight_decay(*group.weight_decay);
}

session::Workers FromProto(const v1::Workers& workers) {
  constexpr session::Micros kTenMinutes = 600'000'000;
  if (workers.has_asynchronous()) {
    const auto& mode = workers.asynchronous();
    return {.count = workers.count(),
            .asynchronous = true,
            .max_staleness = If(mode.has_max_staleness(), mode.max_staleness())};
  }
  const auto& rounds = workers.rounds();
  return {.count = workers.count(),
          .quorum = rounds.has_quorum() ? rounds.quorum() : workers.count(),
          .timeout = rounds.has_timeout() ? FromProto(rounds.timeout()) : kTenMinutes};
}

void ToProto(const session::Workers& workers, v1::Workers& out) {
  out.set_count(workers.count);
  if (workers.asynchronous) {
    auto& mode = *out.mutable_asynchronous();
    if (workers.max_staleness) mode.set_max_staleness(*workers.max_staleness);
  } else {
    out.mutable_rounds()->set_quorum(workers.quorum);
    *out.mutable_rounds()->mutable_timeout() =
        google::protobuf::util::TimeUtil::MicrosecondsToDuration(workers.timeout);
  }
}

}  // namespace gradus::rpc
