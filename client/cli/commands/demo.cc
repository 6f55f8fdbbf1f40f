
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/demo/fit.h"
#include "gradus/client/cli/demo/race.h"

namespace gradus::cli {

Action Demo(CLI::App& command) {
  const auto fit = std::make_shared<FitOptions>();
  auto* data = command.add_option(
      "--data", fit->path,
      "Fit logistic regression to this CSV file, whose last column is the label");
  command.add_option("--method", fit->method, "For --data")->capture_default_str()->needs(data);
  command.add_option("--set", fit->assignments, "For --data: a hyperparameter, as name=value")
      ->needs(data);
  return [=](const Context& context) { return data->empty() ? Race(context) : Fit(context, *fit); };
}

}  // namespace gradus::cli
