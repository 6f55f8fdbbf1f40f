#include "gradus/client/cli/load/load_session.h"

#include "gradus/client/cli/options/settings.h"
#include "gradus/core/elementwise/rows.h"
#include "gradus/core/evaluation.h"

namespace gradus::cli {
namespace {

template <class Scalar>
core::Vector ToCore(std::span<const Scalar> values) {
  if constexpr (std::is_floating_point_v<Scalar>) {
    return core::Vector::Copy(values);
  } else {
    return core::Vector::Copy(std::vector<float>(values.begin(), values.end()));
  }
}

// Whether `got` is `expected` as it would be on the wire, to the bit.
template <class Scalar>
bool Matches(const Eigen::VectorX<Scalar>& got, const core::Vector& expected) {
  using Held = std::conditional_t<std::is_same_v<Scalar, double>, double, float>;
  const Eigen::VectorX<Scalar> sent =
      Eigen::VectorX<Held>::Map(expected.values<Held>().data(), std::ssize(expected))
          .template cast<Scalar>();
  return std::ranges::equal(std::as_bytes(std::span(got.data(), got.size())),
                            std::as_bytes(std::span(sent.data(), sent.size())));
}

}  // namespace

template <class Scalar>
absl::Status LoadSession<Scalar>::Start(std::optional<uint32_t> worker) {
  GRADUS_ASSIGN_OR_RETURN(auto created, client_.CreateAtZero<Scalar>(plan_.spec, plan_.dimension,
                                                                     {.id = id_, .resume = true}));
  session_ = std::make_unique<BasicSession<Scalar>>(std::move(created));
  if (plan_.mode != LoadPlan::Mode::kStream) session_->AvoidStreams();
  if (worker) GRADUS_RETURN_IF_ERROR(session_->JoinAs(*worker));

  if (!plan_.verify) return absl::OkStatus();
  const core::Spec spec{.method = MethodName(plan_.spec),
                        .data_type = std::is_same_v<Scalar, double> ? core::DataType::kFloat64
                                                                    : core::DataType::kFloat32,
                        .row_size = plan_.spec.row_size()};
  GRADUS_ASSIGN_OR_RETURN(
      core::Run local_run,
      core::Run::Start(spec, core::Vector::Filled(spec.data_type, plan_.dimension, 0)));
  local_run_ = std::make_unique<core::Run>(std::move(local_run));
  return absl::OkStatus();
}

template <class Scalar>
auto LoadSession<Scalar>::Evaluate() -> Answer {
  Answer answer{.session = session_.get()};
  const uint64_t step = session_->step();
  if (plan_.element_wise) {
    const size_t size = gradients_.values.size() - FixedGradients<Scalar>::kShifts;
    answer.gradient = {gradients_.values.data() + step % FixedGradients<Scalar>::kShifts, size};
    if (plan_.rows == 0) return answer;
    std::minstd_rand random(step * 2'654'435'761);
    std::uniform_int_distribution<uint64_t> row(0, plan_.dimension / plan_.spec.row_size() - 1);
    std::ranges::generate(answer.report.rows.emplace(plan_.rows), [&] { return row(random); });
    return answer;
  }
  const Eigen::ArrayXd error = session_->point().template cast<double>().array() -
                               (session_->want() == v1::WANT_PRODUCT ? 0 : 1);
  const Eigen::ArrayXd gradient = Eigen::ArrayXd::LinSpaced(error.size(), 1, 1000) * error;
  gradient_ = gradient.cast<Scalar>();
  answer.gradient = {gradient_.data(), static_cast<size_t>(gradient_.size())};
  answer.report.value = (gradient * error).sum() / 2;
  return answer;
}

template <class Scalar>
absl::Status LoadSession<Scalar>::CheckReply(const Answer& answer) {
  if (local_run_) GRADUS_RETURN_IF_ERROR(Verify(answer));
  if (session_->running()) return absl::OkStatus();
  GRADUS_RETURN_IF_ERROR(Delete());
  return Start(std::nullopt);
}

template <class Scalar>
absl::Status LoadSession<Scalar>::Verify(const Answer& answer) {
  core::Evaluation evaluation{.gradient = ToCore(answer.gradient),
                              .value = answer.report.value,
                              .rows = answer.report.rows};
  if (plan_.workers > 0)
    evaluation = core::Mean(std::vector(plan_.workers, core::WeightedEvaluation{evaluation}));
  GRADUS_RETURN_IF_ERROR(local_run_->Step(evaluation));
  core::Vector expected = local_run_->Ask().requests.front().point;
  if (answer.report.rows)
    expected = core::Gather(expected, *answer.report.rows, plan_.spec.row_size());
  if (session_->step() == local_run_->Ask().step &&
      session_->running() == local_run_->progress().running() &&
      (!session_->running() || Matches(session_->point(), expected))) {
    return absl::OkStatus();
  }
  return core::Error(kWrongAnswer, "the reply to step {} of {} is not what core computes",
                     local_run_->progress().steps, id_);
}

template class LoadSession<double>;
template class LoadSession<float>;
template class LoadSession<Eigen::bfloat16>;
template class LoadSession<Eigen::half>;

}  // namespace gradus::cli
