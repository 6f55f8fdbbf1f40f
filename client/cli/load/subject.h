#pragma once

#include <optional>
#include <random>

#include "gradus/client/cli/load/plan.h"
#include "gradus/client/client.h"
#include "gradus/core/base/error.h"
#include "gradus/core/run.h"

namespace gradus::cli {

inline constexpr core::Reason kWrongAnswer{absl::StatusCode::kDataLoss, "WRONG_ANSWER"};

// The gradients of a load test. Element-wise rules get a ready-made one, shifted by the step, so
// that the test measures the server and not the client. The others need a real objective: a
// quadratic.
template <class Scalar>
struct Gradients {
  static constexpr Eigen::Index kShifts = 7;

  explicit Gradients(Eigen::Index size)
      : wave(Eigen::VectorX<Scalar>::NullaryExpr(size + kShifts, [](Eigen::Index i) {
          return Scalar(static_cast<float>(i * 37 % 101 - 50) / 64);
        })) {}

  const Eigen::VectorX<Scalar> wave;
};

// One client of one session under load, with a twin in this process if replies are to be verified.
template <class Scalar>
class Subject {
 public:
  using Answer = typename BasicSession<Scalar>::Answer;

  Subject(const LoadPlan& plan, const Gradients<Scalar>& gradients, Client client, std::string id)
      : plan_(plan), gradients_(gradients), client_(std::move(client)), id_(std::move(id)) {}

  // Creates the session, or finds it if another worker has.
  absl::Status Start(std::optional<uint32_t> worker);
  absl::Status Delete() const { return client_.Delete(id_); }

  // It stays valid until the next call.
  Answer Evaluate();
  // After `answer` was applied: verifies the reply, and starts again if the session has stopped.
  absl::Status Follow(const Answer& answer);

  BasicSession<Scalar>& session() { return *session_; }

 private:
  absl::Status Verify(const Answer& answer);

  const LoadPlan& plan_;
  const Gradients<Scalar>& gradients_;
  const Client client_;
  const std::string id_;
  bool element_wise_ = false;
  std::unique_ptr<BasicSession<Scalar>> session_;
  std::unique_ptr<core::Run> twin_;
  Eigen::VectorX<Scalar> gradient_;
};

}  // namespace gradus::cli
