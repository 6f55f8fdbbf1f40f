#pragma once

#include <optional>
#include <string>

#include "gradus/core/base/error.h"
#include "gradus/server/store/file_system.h"

namespace gradus::rpc {

// An address that this process may listen on.
struct Address {
  std::string host;  // Numeric, in brackets for IPv6; or the whole of "unix:PATH".
  std::optional<int> port;
  // gRPC would take over another server's Unix socket without a word, so each has a lock beside it.
  std::optional<store::LockFile> lock;

  std::string ToString() const { return port ? fmt::format("{}:{}", host, *port) : host; }
};

// Parses HOST:PORT or unix:PATH. It refuses an address that is in use, and unless `public_allowed`,
// one that other machines could reach.
absl::StatusOr<Address> ClaimAddress(const std::string& text, bool public_allowed);

}  // namespace gradus::rpc
