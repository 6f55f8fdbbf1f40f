#include "gradus/core/state.h"

namespace gradus::core {

void Apply(State& state, Change change) {
  state.progress = std::move(change.progress);
  state.want = change.want;
  state.scalars = std::move(change.scalars);
  for (const auto& [name, vector] : change.vectors) {
    if (change.rows) {
      if (change.rows->empty()) return;
      char* table = state.vectors.At(name).Unshare();
      const size_t bytes = vector.bytes().size() / change.rows->size();
      for (size_t i = 0; i < change.rows->size(); ++i)
        vector.bytes().copy(table + (*change.rows)[i] * bytes, bytes, i * bytes);
    } else if (vector.empty()) {
      state.vectors.Erase(name);
    } else {
      state.vectors.Set(name, vector);
    }
  }
}

}  // namespace gradus::core
