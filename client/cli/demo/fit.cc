#include "gradus/client/cli/demo/fit.h"

#include "gradus/client/cli/demo/logistic.h"
#include "gradus/client/cli/demo/minimise.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/spec_options.h"

namespace gradus::cli {

absl::Status Fit(const Context& context, const FitOptions& options) {
  GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadFile(options.path));
  const absl::StatusOr<Dataset> dataset = ParseDataset(text);
  GRADUS_RETURN_IF_ERROR(In(options.path, dataset.status()));
  const Logistic model(*dataset);

  v1::SessionSpec spec;
  GRADUS_RETURN_IF_ERROR(Assign(spec, options.method, options.assignments).status());
  spec.mutable_stop()->set_gradient_tolerance(1e-8);
  spec.mutable_stop()->set_max_steps(20'000);
  GRADUS_ASSIGN_OR_RETURN(
      const Outcome outcome,
      Minimise(context.client, spec, Eigen::VectorXd::Zero(model.dimension()), std::cref(model)));

  const double accuracy = model.Accuracy(outcome.solution);
  if (context.json) {
    google::protobuf::Struct result;
    auto& fields = *result.mutable_fields();
    fields["rows"].set_number_value(static_cast<double>(dataset->features.rows()));
    fields["value"].set_number_value(outcome.value);
    fields["accuracy"].set_number_value(accuracy);
    fields["progress"] = JsonValue(outcome.progress);
    fields["solution"] = JsonValue(outcome.solution);
    PrintJson(result);
  } else {
    PrintTable({{"data", fmt::format("{} rows, {} features, {} classes", dataset->features.rows(),
                                     dataset->features.cols(), dataset->classes.size())},
                {"method", MethodName(spec)},
                {"state", fmt::format("{} after {} steps", StateName(outcome.progress),
                                      outcome.progress.steps())},
                {"objective", fmt::format("{:.10f}", outcome.value)},
                {"accuracy", fmt::format("{:.1f}% on these rows", 100 * accuracy)}});
  }
  if (outcome.progress.state() == v1::SESSION_STATE_CONVERGED) return absl::OkStatus();
  return core::Error(kNotConverged, "the fit did not converge: {}", outcome.progress.stop_reason());
}

}  // namespace gradus::cli
