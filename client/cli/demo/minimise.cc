#include "gradus/client/cli/demo/minimise.h"

#include <absl/cleanup/cleanup.h>

#include "gradus/client/cli/output.h"

namespace gradus::cli {

absl::StatusOr<Outcome> Minimise(const Client& client, v1::SessionSpec spec,
                                 const Eigen::VectorXd& start, const Objective& objective) {
  spec.set_ephemeral(true);
  spec.mutable_ttl()->set_seconds(600);  // Should this process be killed.
  GRADUS_ASSIGN_OR_RETURN(Session session, client.Create(spec, start));
  const absl::Cleanup remove = [&] { client.Delete(session.id()).IgnoreError(); };

  const auto began = std::chrono::steady_clock::now();
  const std::string label = MethodName(spec);
  ProgressLine line;
  Eigen::VectorXd gradient(start.size());
  while (session.running()) {
    if (session.want() == v1::WANT_PRODUCT) {
      return core::Error(core::kBadSetting, "{} is for quadratics only", label);
    }
    const double value = objective(session.point(), gradient);
    GRADUS_RETURN_IF_ERROR(session.Tell(gradient, value));
    line.Show(label, session.progress());
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began;
  GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd solution, session.Solution());
  return Outcome{session.progress(), solution, objective(solution, gradient), elapsed.count()};
}

}  // namespace gradus::cli
