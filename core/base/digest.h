#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <string_view>

struct XXH3_state_s;

namespace gradus::core {

// XXH3, 64 bits. It guards against accidents, not against adversaries.
uint64_t Digest(std::string_view bytes, uint64_t seed = 0);

// The bytes of a number as they lie in memory, which is how Gradus stores and hashes numbers.
template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
std::string_view BytesOf(const T& number) {
  static_assert(std::endian::native == std::endian::little, "stored bytes are little-endian");
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// Gives the same digest as Digest, for bytes that arrive in parts.
class RunningDigest {
 public:
  RunningDigest();
  void Add(std::string_view bytes);
  uint64_t value() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace gradus::core
