// All the code that makes, resizes or frees an Eigen vector is in this header, so that it is
// compiled with the caller's flags. untyped_session.h says why, and defines Report and Rows.
#pragma once

#include <absl/status/statusor.h>

#include <Eigen/Core>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gradus/client/untyped_session.h"
#include "gradus/v1/step.pb.h"

namespace gradus {
namespace internal {

template <class Scalar>
inline constexpr v1::DataType kWireType = v1::DATA_TYPE_UNSPECIFIED;
template <>
inline constexpr v1::DataType kWireType<double> = v1::DATA_TYPE_FLOAT64;
template <>
inline constexpr v1::DataType kWireType<float> = v1::DATA_TYPE_FLOAT32;
template <>
inline constexpr v1::DataType kWireType<Eigen::bfloat16> = v1::DATA_TYPE_BFLOAT16;
template <>
inline constexpr v1::DataType kWireType<Eigen::half> = v1::DATA_TYPE_FLOAT16;

// The memory of a contiguous vector or span.
std::string_view BytesOf(const auto& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(*values.data())};
}

}  // namespace internal

// One session, driven by ask and tell. It numbers the steps, and when a connection breaks it sends
// the same step again, which the server applies once. Only one thread at a time may use it.
//
//   while (session.running()) {
//     absl::Status told = session.Tell(Gradient(session.point()));
//   }
//
// Scalar is the type on this side and on the wire. The spec says what type the state has.
template <class Scalar>
class BasicSession {
  static_assert(internal::kWireType<Scalar> != v1::DATA_TYPE_UNSPECIFIED,
                "Scalar must be double, float, Eigen::bfloat16 or Eigen::half");

 public:
  using Vector = Eigen::VectorX<Scalar>;
  using VectorRef = Eigen::Ref<const Vector>;

  // Get a session from Client::Create or Client::Open, which call this.
  BasicSession(std::shared_ptr<internal::Connection> connection, const v1::Session& session)
      : untyped_(std::move(connection), session, internal::kWireType<Scalar>, sizeof(Scalar)) {}

  const std::string& id() const { return untyped_.id(); }
  const std::string& uid() const { return untyped_.uid(); }
  Eigen::Index dimension() const { return static_cast<Eigen::Index>(untyped_.dimension()); }
  Eigen::Index row_size() const { return static_cast<Eigen::Index>(untyped_.row_size()); }
  const v1::Progress& progress() const { return untyped_.progress(); }
  bool running() const { return progress().state() == v1::SESSION_STATE_RUNNING; }

  // These describe the pending query, while the session is running.
  const Vector& point() const { return point_; }
  uint64_t step() const { return untyped_.step(); }
  v1::Want want() const { return untyped_.want(); }

  // Answers the query and receives the next. After a refusal the same query is still pending.
  absl::Status Tell(const VectorRef& gradient, const Report& report = {}) {
    return SwapPointsIfOk(
        untyped_.Tell(internal::BytesOf(gradient), report, ResizerOf(next_point_)));
  }
  absl::Status Tell(const VectorRef& gradient, double value) {
    return Tell(gradient, {.value = value});
  }
  // Says that the objective is undefined at this trial point, so that the search steps back.
  absl::Status TellFailed() { return Tell(Vector(), {.failed = true}); }

  // One session's part in a batch.
  struct Answer {
    BasicSession* session;
    std::span<const Scalar> gradient;
    Report report;
  };
  // Takes many small steps in one call and one commit. The sessions must be of one client, and each
  // may appear once. Gives each step's own status, or one error for the whole call.
  static absl::StatusOr<std::vector<absl::Status>> TellAll(std::span<const Answer> answers) {
    std::vector<internal::UntypedSession::BatchEntry> entries;
    entries.reserve(answers.size());
    for (const auto& [session, gradient, report] : answers) {
      entries.push_back({&session->untyped_, internal::BytesOf(gradient), &report,
                         ResizerOf(session->next_point_)});
    }
    auto statuses = internal::UntypedSession::TellAll(entries);
    for (size_t i = 0; statuses.ok() && i < answers.size(); ++i)
      answers[i].session->SwapPointsIfOk((*statuses)[i]).IgnoreError();
    return statuses;
  }

  // From now on, steps as the worker of this rank.
  absl::Status JoinAs(uint32_t rank) {
    untyped_.SetWorker(rank);
    return Refresh();
  }
  // From now on, makes each step a call of its own. That is slower, but it has no stream open
  // even for the second that the server keeps an idle one.
  void AvoidStreams() { untyped_.AvoidStreams(); }

  // Catches up with steps and updates that were made elsewhere. With `rows`, the point holds only
  // those rows.
  absl::Status Refresh(const std::optional<Rows>& rows = {}) {
    return SwapPointsIfOk(untyped_.Refresh(rows, ResizerOf(next_point_)));
  }

  // Takes the session back to where it stood after `step` steps. This handle follows it, and others
  // are refused.
  absl::Status Rewind(uint64_t step) {
    return SwapPointsIfOk(untyped_.Rewind(step, ResizerOf(next_point_)));
  }

  // With a Scalar that is narrower than the state, Solution<double>() gives every digit.
  template <class As = Scalar>
  absl::StatusOr<Eigen::VectorX<As>> Solution(const std::optional<Rows>& rows = {}) const {
    return Read<As>(v1::POINT_KIND_SOLUTION, rows);
  }

  template <class As = Scalar>
  absl::StatusOr<Eigen::VectorX<As>> Read(v1::PointKind kind,
                                          const std::optional<Rows>& rows = {}) const {
    Eigen::VectorX<As> point;
    const auto reply =
        untyped_.Read(kind, rows, internal::kWireType<As>, sizeof(As), ResizerOf(point));
    if (!reply.ok()) return reply.status();
    return point;
  }

 private:
  static internal::ResizeVector ResizerOf(auto& vector) {
    return [&vector](size_t size) {
      const auto wanted = static_cast<Eigen::Index>(size);
      if (vector.size() != wanted) vector.conservativeResize(wanted);
      return reinterpret_cast<char*>(vector.data());
    };
  }

  absl::Status SwapPointsIfOk(absl::Status status) {
    if (status.ok()) point_.swap(next_point_);
    return status;
  }

  internal::UntypedSession untyped_;
  Vector point_;
  // A reply is received here, so that `point_` stays whole if the call fails or is sent again.
  Vector next_point_;
};

using Session = BasicSession<double>;
using SessionF = BasicSession<float>;

}  // namespace gradus
