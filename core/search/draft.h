#pragma once

#include "gradus/core/state.h"

namespace gradus::core {

// The next state in the making. Reads see the writes so far, and the state itself is not touched.
class Draft {
 public:
  explicit Draft(const State& state) : change(state), state_(state) {}

  Vector vector(std::string_view name) const {
    const Vector* written = change.vectors.Find(name);
    return written != nullptr ? *written : state_.vectors[name];
  }
  double scalar(std::string_view name) const { return change.scalars[name]; }

  // Rounds to the state's type. An empty vector removes the name.
  void Set(std::string_view name, const Vector& vector) {
    change.vectors.Set(name, vector.As(state_.vectors[kPoint].type()));
  }
  void Set(std::string_view name, double scalar) { change.scalars.Set(name, scalar); }

  Change change;

 private:
  const State& state_;
};

}  // namespace gradus::core
