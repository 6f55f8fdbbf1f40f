#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

struct XXH3_state_s;

namespace gradus::core {

// XXH3, 64 bits. It guards against accidents, not against adversaries.
uint64_t Digest(std::string_view bytes, uint64_t seed = 0);

// The digest of bytes that arrive in parts; the same as that of the whole.
class RunningDigest {
 public:
  RunningDigest();
  void Add(std::string_view bytes);
  uint64_t value() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace gradus::core
