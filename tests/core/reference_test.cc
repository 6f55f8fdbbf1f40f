// Trajectories from PyTorch, Optax and 50-digit arithmetic, in tests/data/vectors.json.

#include <fstream>
#include <nlohmann/json.hpp>

#include "gradus/core/linalg/algebra.h"
#include "gradus/core/search/methods.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::core {
namespace {

using Json = nlohmann::json;

Json Reference() { return Json::parse(std::ifstream(GRADUS_TEST_DATA "/vectors.json")); }

// Nothing for torch's SparseAdam, whose epsilon is not where Adam has it.
std::optional<Spec> SpecOf(const Json& test) {
  Spec spec{.method = test["rule"]};
  for (const auto& [suffix, flag] :
       {std::pair("_torch", "torch_form"), std::pair("_epsilon_outside", "epsilon_outside")}) {
    if (!spec.method.ends_with(suffix)) continue;
    spec.method.resize(spec.method.rfind(suffix));
    spec.hyperparameters.Set(flag, 1);
  }
  if (spec.method.ends_with("_hd")) spec.hyperparameters.Set("min_learning_rate", -kInfinity);
  for (const auto& [name, value] : test["hyperparameters"].items()) {
    if (name == "max_grad_norm") {
      spec.clipping.max_norm = value.get<double>();
    } else {
      spec.hyperparameters.Set(name, value.is_boolean() ? 1 : value.get<double>());
    }
  }
  return spec.method != "sparse_adam" ? std::optional(spec) : std::nullopt;
}

// The file's own rule: relative to the largest magnitude that the coordinate has had.
class Series {
 public:
  Series(std::vector<double> start, double tolerance)
      : scale_(std::move(start)), tolerance_(tolerance) {}

  void Expect(const Vector& got, const std::vector<double>& expected) {
    for (size_t i = 0; i < expected.size(); ++i) {
      scale_[i] = std::max(std::abs(scale_[i]), std::abs(expected[i]));
      EXPECT_NEAR(got[i], expected[i], tolerance_ * scale_[i]) << "coordinate " << i;
    }
  }

 private:
  std::vector<double> scale_;
  double tolerance_;
};

void Follow(const Json& test, const Spec& spec, double tolerance) {
  SCOPED_TRACE(test["name"].get<std::string>());
  core::Run run = Must(Run::Start(spec, V(test["x0"])));
  Series solutions(test["x0"], tolerance);
  Series queries(test["x0"], tolerance);
  Series rates({0}, tolerance);
  for (size_t t = 0; t < test["gradients"].size(); ++t) {
    Evaluation evaluation{.gradient = V(test["gradients"][t])};
    if (test.contains("learning_rates")) evaluation.learning_rate = test["learning_rates"][t];
    Must(run.Step(evaluation));
    solutions.Expect(run.Solution(), test["expected"][t]);
    queries.Expect(Asked(run).point, test.value("expected_next_evaluation", test["expected"])[t]);
    if (test.contains("expected_learning_rates")) {
      rates.Expect(V({run.progress().learning_rate.value_or(NAN)}),
                   {test["expected_learning_rates"][t].get<double>()});
    }
  }
}

TEST(Reference, RulesFollowEveryTrajectory) {
  const Json reference = Reference();
  int followed = 0;
  for (const Json& test : reference["cases"]) {
    const std::optional<Spec> spec = SpecOf(test);
    if (!spec) continue;
    Follow(test, *spec, test.value("rtol", reference["rtol"].get<double>()));
    ++followed;
  }
  EXPECT_EQ(followed, reference["cases"].size() - 2);
}

TEST(Reference, Float32FollowsToItsOwnPrecision) {
  const Json reference = Reference();
  for (const Json& test : reference["cases"]) {
    std::optional<Spec> spec = SpecOf(test);
    if (!spec || test["name"].get<std::string>().find("extreme") != std::string::npos) continue;
    spec->data_type = DataType::kFloat32;
    Follow(test, *spec, 2e-5);
  }
}

TEST(Reference, DefaultsAreThoseOfTheDefaultCases) {
  const Json reference = Reference();
  for (const Json& test : reference["cases"]) {
    if (!SpecOf(test) || !test["name"].get<std::string>().ends_with("/default") ||
        !FindMethod(test["rule"].get<std::string>()).ok())
      continue;
    const Spec spec = Must(Resolve({.method = test["rule"]}, 5));
    for (const auto& [name, value] : test["hyperparameters"].items()) {
      EXPECT_EQ(spec.hyperparameters[name], value.get<double>()) << spec.method << " " << name;
    }
  }
}

void FollowQuadratic(const Json& test, const std::string& method) {
  const auto objective = [&](const Request& query) {
    std::vector<double> gradient;
    double value = 0;
    for (size_t i = 0; i < query.point.size(); ++i) {
      const double product = Dot(V(test["A"][i]), query.point);
      const double b = query.want == Want::kProduct ? 0 : test["b"][i].get<double>();
      gradient.push_back(product - b);
      value += query.point[i] * (product / 2 - b);
    }
    return Evaluation{.gradient = V(gradient), .value = value};
  };
  core::Run run =
      Must(Run::Start({.method = method, .stop = {.gradient_tolerance = 1e-12}}, V(test["x0"])));
  for (size_t t = 0; t < test["expected"].size(); ++t) {
    while (run.progress().iterations == t) Must(run.Step(objective(Asked(run))));
    EXPECT_LE(MaxAbs(Plus(run.Solution(), -1, V(test["expected"][t]))), test["atol"].get<double>());
    EXPECT_NEAR(run.progress().learning_rate.value_or(NAN), test["expected_step_lengths"][t],
                test["atol"]);
  }
}

void FollowDirections(const Json& test, double (*formula)(const Vector&, const Vector&)) {
  Vector x = V(test["x0"]);
  Vector d = x;
  for (size_t t = 0; t < test["gradients"].size(); ++t) {
    const Vector g = V(test["gradients"][t]);
    const double beta = t == 0 ? 0 : formula(g, V(test["gradients"][t - 1]));
    d = Plus(Scaled(-1, g), beta, d);
    x = Plus(x, test["step_lengths"][t], d);
    EXPECT_NEAR(beta, test["expected_betas"][t], test["atol"]);
    EXPECT_LE(MaxAbs(Plus(x, -1, V(test["expected"][t]))), test["atol"].get<double>());
  }
}

TEST(Reference, SearchesFollowEveryTrajectory) {
  const Json cases = Reference()["line_search_cases"];
  ASSERT_EQ(cases.size(), 4);
  FollowQuadratic(cases[0], "steepest_descent");
  FollowQuadratic(cases[1], "cg_linear");
  FollowDirections(cases[2], FletcherReevesBeta);
  FollowDirections(cases[3], PolakRibiereBeta);
}

}  // namespace
}  // namespace gradus::core
