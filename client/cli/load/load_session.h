#pragma once

#include <optional>
#include <random>

#include "gradus/client/cli/load/driver.h"
#include "gradus/client/client.h"
#include "gradus/core/base/error.h"
#include "gradus/core/run.h"

namespace gradus::cli {

inline constexpr core::Reason kWrongAnswer{absl::StatusCode::kDataLoss, "WRONG_ANSWER"};

// The gradients for element-wise rules. Each is a window on one array, shifted by the step's
// number, so that the test measures the server and not the client.
template <class Scalar>
struct FixedGradients {
  static constexpr Eigen::Index kShifts = 7;

  explicit FixedGradients(Eigen::Index size)
      : values(Eigen::VectorX<Scalar>::NullaryExpr(size + kShifts, [](Eigen::Index i) {
          return Scalar(static_cast<float>(i * 37 % 101 - 50) / 64);
        })) {}

  const Eigen::VectorX<Scalar> values;
};

// One client of one session under load. If replies are to be verified, it also takes each step in
// this process.
template <class Scalar>
class LoadSession {
 public:
  using Answer = typename BasicSession<Scalar>::Answer;

  LoadSession(const LoadPlan& plan, const FixedGradients<Scalar>& gradients, Client client,
              std::string id)
      : plan_(plan), gradients_(gradients), client_(std::move(client)), id_(std::move(id)) {}

  // Creates the session, or finds it if another worker has.
  absl::Status Start(std::optional<uint32_t> worker);
  absl::Status Delete() const { return client_.Delete(id_); }

  // Answers the pending query, with a fixed gradient for an element-wise rule and with a quadratic
  // for any other method. The answer stays valid until the next call.
  Answer Evaluate();
  // Call this once `answer` has been applied. It verifies the reply if the plan says so, and starts
  // the session again if it has stopped.
  absl::Status CheckReply(const Answer& answer);

  BasicSession<Scalar>& session() { return *session_; }

 private:
  absl::Status Verify(const Answer& answer);

  const LoadPlan& plan_;
  const FixedGradients<Scalar>& gradients_;
  const Client client_;
  const std::string id_;
  std::unique_ptr<BasicSession<Scalar>> session_;
  std::unique_ptr<core::Run> local_run_;
  Eigen::VectorX<Scalar> gradient_;
};

}  // namespace gradus::cli
