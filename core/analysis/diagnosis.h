#pragma once

#include <optional>
#include <string>

#include "gradus/core/analysis/curvature_probe.h"

namespace gradus::core {

struct Diagnosis {
  struct Findings {
    // These two are under the run's own settings.
    Mode stiffest;
    Mode flattest;
    Tuning suggestion;
  };

  std::string summary;
  std::optional<Findings> findings;  // It is unset where the gradients do not support an estimate.
};

// Says what is holding `run` back, and what to set instead. `probe` must have watched the run.
Diagnosis Diagnose(const Run& run, const CurvatureProbe& probe);

}  // namespace gradus::core
