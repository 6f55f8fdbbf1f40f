#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::rpc {

// The bearer tokens that may call, each with its tenant. Only their hashes are kept.
class Tokens {
 public:
  // One token a line, optionally followed by a tenant's name. '#' starts a comment line. No error
  // repeats any of the text.
  static absl::StatusOr<Tokens> Parse(const std::string& text);

  // The tenant for the value of an `authorization` header; empty for the default one. Its time
  // depends on nothing that is secret.
  std::optional<std::string> TenantOf(std::string_view authorization) const;

 private:
  using Hash = std::array<unsigned char, 32>;
  static Hash HashOf(std::string_view token);

  std::vector<std::pair<Hash, std::string>> tenants_;
};

}  // namespace gradus::rpc
