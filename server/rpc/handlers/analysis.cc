// The calls that explain momentum: in theory, and in a session's own run.
#include "gradus/core/analysis/diagnosis.h"
#include "gradus/core/analysis/report.h"
#include "gradus/server/rpc/convert/vectors.h"
#include "gradus/server/rpc/handlers/handlers.h"

namespace gradus::rpc {
namespace {

static_assert(v1::REGIME_DIVERGENT == 1 + static_cast<int>(core::Regime::kDivergent));
static_assert(v1::DAMPING_OVER == 1 + static_cast<int>(core::Damping::kOver));

void Fill(const core::Mode& mode, v1::Mode& out) {
  out.set_curvature(mode.curvature);
  out.set_rate(mode.rate);
  out.set_regime(static_cast<v1::Regime>(1 + static_cast<int>(mode.regime)));
  out.set_damping(static_cast<v1::Damping>(1 + static_cast<int>(mode.damping)));
  out.set_critical_momentum(mode.critical_momentum);
  out.mutable_position()->Assign(mode.position.begin(), mode.position.end());
  out.mutable_velocity()->Assign(mode.velocity.begin(), mode.velocity.end());
  for (const std::complex<double>& root : mode.roots) {
    v1::Mode::Root& added = *out.add_roots();
    added.set_real(root.real());
    added.set_imaginary(root.imag());
  }
}

void Fill(const core::Tuning& tuning, v1::Tuning& out) {
  out.set_learning_rate(tuning.learning_rate);
  out.set_momentum(tuning.momentum);
  out.set_rate(tuning.rate);
}

}  // namespace

Handled AnalyzeMomentum(const Call& call, const v1::AnalyzeMomentumRequest& request,
                        v1::AnalyzeMomentumResponse& response) {
  co_await call.sessions.scheduler().compute.Enter();
  core::MomentumQuestion question{
      .curvatures = {request.curvatures().begin(), request.curvatures().end()},
      .nesterov = request.nesterov(),
      .trajectory_steps = request.trajectory_steps()};
  if (request.has_learning_rate()) question.learning_rate = request.learning_rate();
  if (request.has_momentum()) question.momentum = request.momentum();
  if (request.has_tolerance()) question.tolerance = request.tolerance();
  if (request.has_matrix()) {
    if (!question.curvatures.empty())
      co_return core::Error(core::kBadRequest, "give curvatures or a matrix, not both");
    GRADUS_CO_ASSIGN_OR_RETURN(const core::Vector matrix, FromProto(request.matrix(), "matrix"));
    GRADUS_CO_ASSIGN_OR_RETURN(question.curvatures, core::CurvaturesOf(matrix));
  }
  GRADUS_CO_ASSIGN_OR_RETURN(const core::MomentumReport report, core::AnalyzeMomentum(question));
  for (const core::Mode& mode : report.modes) Fill(mode, *response.add_modes());
  Fill(report.analysed, *response.mutable_analysed());
  Fill(report.best, *response.mutable_best());
  response.set_rate(report.analysed.rate);
  response.set_max_stable_learning_rate(report.max_stable_learning_rate);
  if (report.steps_needed) response.set_steps_needed(*report.steps_needed);
  co_return absl::OkStatus();
}

Handled DiagnoseSession(const Call& call, const v1::DiagnoseSessionRequest& request,
                        v1::DiagnoseSessionResponse& response) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state,
                             co_await session->Read(request.session_uid()));
  const core::Diagnosis diagnosis = core::Diagnose(state->run(), state->probe());
  response.set_summary(diagnosis.summary);
  if (diagnosis.findings) {
    Fill(diagnosis.findings->stiffest, *response.mutable_stiffest());
    Fill(diagnosis.findings->flattest, *response.mutable_flattest());
    Fill(diagnosis.findings->suggestion, *response.mutable_suggestion());
  }
  co_return absl::OkStatus();
}

}  // namespace gradus::rpc
