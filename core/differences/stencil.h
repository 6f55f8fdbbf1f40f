// Where to evaluate for a finite difference, and what the evaluations then say.
//
// A forward difference with a relative length r errs by about r from truncation and by η/r from
// noise, where η is the noise over the response. So r = √η, and for a central one r = ∛η.
// docs/methods.md says how the noise is measured.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "gradus/core/differences/difference_state.h"
#include "gradus/core/settings/bounds.h"

namespace gradus::core {

// The outputs at one request, in float64. They are empty where the function has failed.
struct Sample {
  Request request;
  Vector outputs;
};

// It works at the state's wanted point, and changes the state in place.
class Stencil {
 public:
  static constexpr size_t kMostProbes = 4;

  Stencil(const Spec& spec, const Box& box, DifferenceState& state);

  // Takes the outputs at the wanted point.
  void SetCenter(const Vector& outputs);

  // Whether the noise must be measured before the next differences.
  bool NeedsProbes() const;
  void PlanProbes();
  std::vector<Vector> ProbePoints() const;
  // Takes the noise from the probes, or plans wider ones if the outputs did not change.
  void ReadProbes(std::span<const Sample> samples);

  // Plans a column for each parameter that may move.
  void PlanColumns();
  // Gives the one or two nudges of a column, or none if the bounds leave no room on its side.
  std::vector<Nudge> NudgesOf(const Column& column) const;
  // Puts the columns that have come out well into the derivatives, and plans the others again. It
  // gives the index of a parameter on both sides of which the function has failed, if there is one.
  std::optional<uint32_t> ReadColumns(std::span<const Sample> samples);

  // These take the response from the finished derivatives. The first gives the likely error of a
  // forward gradient, as a share of it.
  double WeighGradient();
  void WeighJacobian();

 private:
  bool has_given_steps() const;
  double SizeOf(size_t index) const;
  bool HasNoSize(size_t index) const;
  double Room(size_t index, double side) const;
  double Noise() const;
  double FirstProbeShare() const;
  double Share() const;
  double UsualLength(size_t index) const;
  double LengthOf(const Vector& outputs) const;
  double LeastChange() const;
  double LengthToClearNoise(const Column& column, double change) const;
  std::optional<double> CorrectedLength(const Column& column, double change) const;
  void WriteColumn(size_t index, std::span<const Sample> samples, Vector& matrix) const;

  const Spec& spec_;
  const Box& box_;
  DifferenceState& state_;
  const Vector& x_;
  const bool fits_;
  const double epsilon_;
};

}  // namespace gradus::core
