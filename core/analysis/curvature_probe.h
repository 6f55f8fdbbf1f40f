#pragma once

#include <optional>
#include <vector>

#include "gradus/core/analysis/momentum.h"
#include "gradus/core/run.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {

// Learns the extremes of the curvature from a run's own steps, by sampling a window of them now and
// then. It only watches: nothing here affects a step, so its results need not be the same to the
// bit.
class CurvatureProbe {
 public:
  static constexpr size_t kMaxDimension = 20'000;
  static constexpr size_t kWindow = 9;  // Nine evaluations make eight secant pairs.

  // Gives the settings of a run whose method the theory of momentum covers.
  static std::optional<Dynamics> DynamicsOf(const Run& run);
  static bool Watches(const Run& run);

  // Shows the probe an evaluation that `run` is about to take.
  void Observe(const Run& run, const Evaluation& evaluation);
  // Makes the probe sample more often for a while.
  void OnSpecChanged();

  // The extremes over the whole run. They are unset unless three of the last four windows gave an
  // estimate.
  std::optional<Spectrum> spectrum() const;
  bool has_seen_enough() const { return verdicts_.size() >= 3; }
  bool quadratic() const { return quadratic_; }
  // The rate that came with the latest step, if one did.
  std::optional<double> step_rate() const { return step_rate_; }
  size_t bytes() const {
    return points_.empty() ? 0 : 2 * points_.size() * points_[0].bytes().size();
  }

  // Whether a probe that was read from outside could be that of `run`.
  bool IsValidFor(const Run& run) const;

  GRADUS_FIELDS(seen_, points_, gradients_, verdicts_, flattest_, stiffest_, quadratic_, step_rate_)

 private:
  uint64_t seen_ = 0;  // Steps since the settings last changed.
  // The window that is being filled. Its vectors are shared with the run, not copied.
  std::vector<Vector> points_;
  std::vector<Vector> gradients_;
  std::vector<uint32_t> verdicts_;  // Each recent window has 1 here if it gave an estimate.
  double flattest_ = kInfinity;
  double stiffest_ = 0;
  bool quadratic_ = true;
  std::optional<double> step_rate_;
};

}  // namespace gradus::core
