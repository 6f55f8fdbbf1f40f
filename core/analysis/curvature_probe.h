#pragma once

#include <optional>
#include <vector>

#include "gradus/core/analysis/momentum.h"
#include "gradus/core/run.h"

namespace gradus::core {

// Learns the extremes of the curvature from a run's own steps, by sampling a window of them now and
// then. It only watches: nothing here affects a step, so its results need not be the same to the
// bit.
class CurvatureProbe {
 public:
  static constexpr size_t kMaxDimension = 20'000;
  static constexpr size_t kWindow = 9;  // Evaluations, which make 8 secant pairs.

  // The settings of a run that the theory covers: gradient descent, momentum or Nesterov.
  static std::optional<Dynamics> DynamicsOf(const Spec& spec);
  static bool Watches(const Run& run);

  // Shows it an evaluation that `run` is about to take.
  void Observe(const Run& run, const Evaluation& evaluation);
  // The settings have changed, so look more often for a while.
  void Alert();

  // Over the whole run. Unset unless three of the last four windows gave an estimate.
  std::optional<Spectrum> spectrum() const;
  bool has_seen_enough() const { return verdicts_.size() >= 3; }
  bool quadratic() const { return quadratic_; }
  // The rate that came with the latest step, if one did.
  std::optional<double> step_rate() const { return step_rate_; }
  size_t bytes() const {
    return points_.empty() ? 0 : 2 * points_.size() * points_[0].bytes().size();
  }

  // Whether a probe from outside could be that of `run`.
  bool Fits(const Run& run) const;

  static void Fields(auto& archive, auto& self) {
    archive(self.seen_, self.points_, self.gradients_, self.verdicts_, self.flattest_,
            self.stiffest_, self.quadratic_, self.step_rate_);
  }

 private:
  uint64_t seen_ = 0;  // Steps since the settings last changed.
  std::vector<Vector>
      points_;  // The window being filled. They are shared with the run, not copied.
  std::vector<Vector> gradients_;
  std::vector<uint8_t> verdicts_;  // Of the latest windows: 1 where there was an estimate.
  double flattest_ = kInfinity;
  double stiffest_ = 0;
  bool quadratic_ = true;
  std::optional<double> step_rate_;
};

}  // namespace gradus::core
