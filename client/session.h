#pragma once

#include <absl/status/statusor.h>

#include <Eigen/Core>
#include <memory>
#include <optional>
#include <string>

#include "gradus/v1/step.pb.h"

namespace gradus {

namespace internal {
class Connection;
class StepStream;
}  // namespace internal

// What goes with a gradient.
struct Report {
  std::optional<double> value;
  bool failed = false;                  // The objective is undefined at this trial point.
  std::optional<double> learning_rate;  // For this step only.
  std::optional<uint64_t> step;         // Unset: the pending query's.
};

// One session, driven by ask and tell. It numbers the steps, and when a connection breaks it sends
// the same step again, which the server applies once. One thread at a time.
//
//   while (session.running()) {
//     absl::Status told = session.Tell(Gradient(session.point()));
//   }
//
// Scalar is the type on this side and on the wire; the spec says what type the state has.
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

  // Catches up with steps and updates that were made elsewhere.
  absl::Status Refresh();

  absl::StatusOr<Vector> Solution() const { return Read(v1::POINT_KIND_SOLUTION); }
  absl::StatusOr<Vector> Read(v1::PointKind kind) const;

 private:
  absl::StatusOr<v1::ReadPointResponse> ReadInto(v1::PointKind kind, Vector& target) const;
  absl::Status TryStep(const VectorRef& gradient, const Report& report);

  std::shared_ptr<internal::Connection> connection_;
  std::unique_ptr<internal::StepStream> stream_;  // Opened by the first step after it broke.
  std::string id_;
  std::string uid_;
  Eigen::Index dimension_;
  v1::Progress progress_;
  v1::Want want_ = v1::WANT_UNSPECIFIED;
  Vector point_;
  Vector arriving_;  // The next point, until all of it is here.
};

using Session = BasicSession<double>;
using SessionF = BasicSession<float>;

}  // namespace gradus
