// Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.

#include <gradus/client/client.h>

#include <cstdio>
#include <cstdlib>

namespace {

void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::exit(1);
}

}  // namespace

int main() {
  // The library streams the steps. When the stream breaks, it opens another and sends the same step
  // again, for up to this long; the server applies each step once.
  const gradus::Client client({.retry_timeout = std::chrono::minutes(1)});

  gradus::v1::SessionSpec spec;
  spec.mutable_method()->mutable_lbfgs();
  absl::StatusOr<gradus::Session> session = client.Create(spec, Eigen::Vector2d(-1.2, 1));
  Check(session.status());

  while (session->running()) {
    const Eigen::VectorXd& x = session->point();
    const double across = x[1] - x[0] * x[0];
    const double along = 1 - x[0];
    const Eigen::Vector2d gradient(-400 * x[0] * across - 2 * along, 200 * across);
    Check(session->Tell(gradient, 100 * across * across + along * along));
  }

  const absl::StatusOr<Eigen::VectorXd> solution = session->Solution();
  Check(solution.status());
  std::printf("%.17g %.17g\n", (*solution)[0], (*solution)[1]);
  Check(client.Delete(session->id()));
}
