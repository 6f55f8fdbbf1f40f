#pragma once

#include <absl/status/statusor.h>

#include <Eigen/Core>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gradus/v1/step.pb.h"

namespace gradus {

namespace internal {
class Connection;
class StepStream;
}  // namespace internal

using Rows = std::vector<uint64_t>;

// What goes with a gradient. StepRequest says more of each.
struct Report {
  std::optional<double> value;
  bool failed = false;                  // The objective is undefined at this trial point.
  std::optional<double> learning_rate;  // For this step only.
  std::vector<double> group_learning_rates;
  std::optional<double> weight;   // In a round.
  std::optional<Rows> rows;       // The gradient has only these,
  std::optional<Rows> next_rows;  // and the next point has these, or else the same.
  // Unset: the pending query's, and an asynchronous worker's next.
  std::optional<uint64_t> step;
  std::optional<uint64_t> sequence;
};

// One session, driven by ask and tell. It numbers the steps, and when a connection breaks it sends
// the same step again, which the server applies once. One thread at a time.
//
//   while (session.running()) {
//     absl::Status told = session.Tell(Gradient(session.point()));
//   }
//
// Scalar is the type on this side and on the wire: double, float, Eigen::bfloat16 or Eigen::half.
// The spec says what type the state has.
template <class Scalar>
class BasicSession {
 public:
  using Vector = Eigen::VectorX<Scalar>;
  using VectorRef = Eigen::Ref<const Vector>;

  // Client makes these.
  BasicSession(std::shared_ptr<internal::Connection> connection, const v1::Session& session);
  BasicSession(BasicSession&&) noexcept;
  BasicSession& operator=(BasicSession&&) noexcept;
  ~BasicSession();

  const std::string& id() const { return id_; }
  const std::string& uid() const { return uid_; }
  Eigen::Index dimension() const { return dimension_; }
  Eigen::Index row_size() const { return row_size_; }
  const v1::Progress& progress() const { return progress_; }
  bool running() const { return progress_.state() == v1::SESSION_STATE_RUNNING; }

  // The pending query, while the session is running.
  const Vector& point() const { return point_; }
  uint64_t step() const { return progress_.steps() + 1; }
  v1::Want want() const { return want_; }

  // Answers the query and takes the next. After a refusal the same query is still pending.
  absl::Status Tell(const VectorRef& gradient, const Report& report = {});
  absl::Status Tell(const VectorRef& gradient, double value) {
    return Tell(gradient, {.value = value});
  }
  absl::Status TellFailed() { return Tell(Vector(), {.failed = true}); }

  // Many small steps in one call and one commit. The sessions are of one client, and each appears
  // once. Gives each step's own status, or one error for the whole call.
  struct Answer {
    BasicSession* session;
    std::span<const Scalar> gradient;
    Report report;
  };
  static absl::StatusOr<std::vector<absl::Status>> TellAll(std::span<const Answer> answers);

  // From now on, step as the worker of this rank.
  absl::Status JoinAs(uint32_t rank);
  // From now on, make each step a call of its own: slower, but it keeps no stream open in between.
  void AvoidStreams() { streams_ = false; }

  // Catches up with steps and updates that were made elsewhere. With `rows`, the point has only
  // those.
  absl::Status Refresh(const std::optional<Rows>& rows = {});

  absl::StatusOr<Vector> Solution(const std::optional<Rows>& rows = {}) const {
    return Read(v1::POINT_KIND_SOLUTION, rows);
  }
  absl::StatusOr<Vector> Read(v1::PointKind kind, const std::optional<Rows>& rows = {}) const;

 private:
  absl::StatusOr<v1::ReadPointResponse> ReadInto(v1::PointKind kind,
                                                 const std::optional<Rows>& rows,
                                                 Vector& target) const;
  void Describe(const Report& report, v1::StepRequest& request) const;
  void Compose(std::span<const Scalar> gradient, const Report& report,
               v1::StepRequest& request) const;
  absl::Status TryStream(std::span<const Scalar> gradient, const Report& report);
  void Take(const v1::StepResponse& whole, const Report& report);
  void Arrive(const v1::Progress& progress, v1::Want want, const Report& report);

  std::shared_ptr<internal::Connection> connection_;
  std::unique_ptr<internal::StepStream> stream_;  // Opened by the first step after it broke.
  std::string id_;
  std::string uid_;
  Eigen::Index dimension_;
  Eigen::Index row_size_;
  bool streams_ = true;
  std::optional<uint32_t> worker_;
  uint64_t sequence_ = 0;  // Stays 0 unless this is an asynchronous worker.
  v1::Progress progress_;
  v1::Want want_ = v1::WANT_UNSPECIFIED;
  Vector point_;
  Vector arriving_;  // The next point, until all of it is here.
};

using Session = BasicSession<double>;
using SessionF = BasicSession<float>;

}  // namespace gradus
