// What release 0.1 stored, member by member. Format 1 has no tags: a struct is its members in the
// order given here, so nothing in this file may change. Where one of today's structs still has all
// of 0.1's members, it stands in for the old one.

#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::format1 {

// The name of the vector that the pending query asks about.
inline constexpr std::string_view kPoint = "point";

// Every method kept its state as numbers and vectors by name.
struct State {
  core::Progress progress;
  core::Want want = core::Want::kGradient;
  core::Named<double> scalars;
  core::Named<core::Vector> vectors;
};

struct Workers {
  uint32_t count = 0;
  bool asynchronous = false;
  uint32_t quorum = 0;
  int64_t timeout = 0;  // All times are in microseconds.
  std::optional<uint64_t> max_staleness;
};

struct Policy {
  bool ephemeral = false;
  std::optional<int64_t> ttl;
  std::optional<Workers> workers;
};

struct OriginTerm {
  std::string name;
  std::string value;
  bool defaulted = false;
};

struct Receipt {
  uint32_t worker = 0;
  uint64_t number = 0;
  uint64_t digest = 0;
};

struct CurvatureProbe {
  uint64_t seen = 0;
  std::vector<core::Vector> points;
  std::vector<core::Vector> gradients;
  std::vector<uint8_t> verdicts;
  double flattest = 0;
  double stiffest = 0;
  bool quadratic = false;
  std::optional<double> step_rate;
};

struct ServerState {
  std::string id;
  std::string uid;
  std::string request_id;
  uint64_t revision = 0;
  int64_t create_time = 0;
  int64_t update_time = 0;
  Policy policy;
  std::vector<OriginTerm> origin;
  core::StopRules origin_stop;
  std::vector<std::pair<uint64_t, Receipt>> recent_receipts;  // Each is paired with its step.
  std::vector<Receipt> latest_receipts;
  uint8_t history_doublings = 0;
  std::vector<core::Progress> history;
  CurvatureProbe probe;
};

struct Snapshot {
  core::Spec spec;
  State state;
  std::optional<ServerState> server;  // It is unset if core wrote the file.
};

// A step's entry goes on with an Evaluation and its Receipts, and an update's with a Spec and a
// Policy.
struct EntryHeader {
  uint32_t numerics_version = 0;
  std::string release;
  int64_t time = 0;
  uint64_t result_digest = 0;
  bool is_step = false;
};

// Passes the members of `it` to `archive`, which reads or hashes them.
template <class T>
void ListMembers(auto& archive, T& it) {
  using Type = std::remove_const_t<T>;
  if constexpr (std::same_as<Type, core::StopRules>) {
    archive(it.gradient_tolerance, it.value_tolerance, it.max_steps);
  } else if constexpr (std::same_as<Type, core::Schedule>) {
    archive(it.warmup_steps, it.decay, it.steps, it.factor);
  } else if constexpr (std::same_as<Type, core::Clipping>) {
    archive(it.max_norm, it.max_value);
  } else if constexpr (std::same_as<Type, core::Group>) {
    archive(it.name, it.size, it.learning_rate_scale, it.weight_decay, it.frozen);
  } else if constexpr (std::same_as<Type, core::Spec>) {
    archive(it.method, it.hyperparameters, it.data_type, it.stop, it.bounds.lower, it.bounds.upper,
            it.schedule, it.clipping, it.groups, it.row_size);
  } else if constexpr (std::same_as<Type, core::Progress>) {
    archive(it.state, it.stop_reason, it.steps, it.iterations, it.value, it.gradient_norm,
            it.learning_rate);
  } else if constexpr (std::same_as<Type, core::Evaluation>) {
    archive(it.gradient, it.value, it.failed, it.learning_rate, it.group_learning_rates, it.rows);
  } else if constexpr (std::same_as<Type, State>) {
    archive(it.progress, it.want, it.scalars, it.vectors);
  } else if constexpr (std::same_as<Type, Workers>) {
    archive(it.count, it.asynchronous, it.quorum, it.timeout, it.max_staleness);
  } else if constexpr (std::same_as<Type, Policy>) {
    archive(it.ephemeral, it.ttl, it.workers);
  } else if constexpr (std::same_as<Type, OriginTerm>) {
    archive(it.name, it.value, it.defaulted);
  } else if constexpr (std::same_as<Type, Receipt>) {
    archive(it.worker, it.number, it.digest);
  } else if constexpr (std::same_as<Type, CurvatureProbe>) {
    archive(it.seen, it.points, it.gradients, it.verdicts, it.flattest, it.stiffest, it.quadratic,
            it.step_rate);
  } else if constexpr (std::same_as<Type, ServerState>) {
    archive(it.id, it.uid, it.request_id, it.revision, it.create_time, it.update_time, it.policy,
            it.origin, it.origin_stop, it.recent_receipts, it.latest_receipts, it.history_doublings,
            it.history, it.probe);
  } else if constexpr (std::same_as<Type, EntryHeader>) {
    archive(it.numerics_version, it.release, it.time, it.result_digest, it.is_step);
  } else {
    auto& [first, second] = it;  // This is a pair, or an entry of a Named.
    archive(first, second);
  }
}

}  // namespace gradus::format1
