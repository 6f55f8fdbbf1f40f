// Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.
//
// The arguments are the number of parameters, which is even, and an id by which a rerun carries on.
// It prints the first and the last entry of the solution, and fails unless that has converged.

#include <gradus/client/client.h>

#include <cstdio>
#include <cstdlib>

namespace {

void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::exit(1);
}

double Rosenbrock(const Eigen::VectorXd& x, Eigen::VectorXd& gradient) {
  double value = 0;
  for (Eigen::Index i = 0; i + 1 < x.size(); i += 2) {
    const double across = x[i + 1] - x[i] * x[i];
    const double along = 1 - x[i];
    value += 100 * across * across + along * along;
    gradient[i] = -400 * x[i] * across - 2 * along;
    gradient[i + 1] = 200 * across;
  }
  return value;
}

}  // namespace

int main(int argc, char** argv) {
  const int size = argc > 1 ? std::atoi(argv[1]) : 2;
  const std::string id = argc > 2 ? argv[2] : "";
  Eigen::VectorXd start = Eigen::VectorXd::Ones(size);
  for (int i = 0; i < size; i += 2) start[i] = -1.2 + static_cast<double>(i) / size;

  // The library moves large vectors in chunks. When the connection breaks, it sends the same step
  // again, for up to this long; the server applies each step once.
  const gradus::Client client({.retry_timeout = std::chrono::minutes(1)});
  gradus::v1::SessionSpec spec;
  spec.mutable_method()->mutable_lbfgs();
  absl::StatusOr<gradus::Session> session =
      client.Create(spec, start, {.id = id, .resume = !id.empty()});
  Check(session.status());

  Eigen::VectorXd gradient = Eigen::VectorXd::Zero(size);
  while (session->running()) {
    const double value = Rosenbrock(session->point(), gradient);
    Check(session->Tell(gradient, value));
  }

  const absl::StatusOr<Eigen::VectorXd> solution = session->Solution();
  Check(solution.status());
  std::printf("%.17g %.17g\n", (*solution)[0], (*solution)[size - 1]);
  if (id.empty()) Check(client.Delete(session->id()));
  if (session->progress().state() == gradus::v1::SESSION_STATE_CONVERGED) return 0;
  std::fprintf(stderr, "%s\n", session->progress().stop_reason().c_str());
  return 1;
}
