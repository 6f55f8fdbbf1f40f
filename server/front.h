#pragma once

#include <memory>
#include <vector>

#include "gradus/server/flags.h"
#include "gradus/server/rpc/listener.h"
#include "gradus/server/rpc/server.h"
#include "gradus/server/rpc/service.h"

namespace gradus::server {

// Callers who have not been admitted may hold this many, so that they cannot use up the
// descriptors.
inline constexpr size_t kOpenConnections = 16;

// The listeners of the API, and the transports that they hand connections to.
class Front {
 public:
  Front(const Flags& flags, rpc::Server::Options options, rpc::Service& service)
      : flags_(flags), options_(std::move(options)), service_(service) {}

  absl::Status Start();
  // With `only_local_users`, the connections of other users get nothing but health checks.
  absl::Status Listen(std::unique_ptr<rpc::Listener> listener, bool only_local_users);
  // Opens the socket for the clients of file:DIR, which only this user can reach, and gives its
  // path.
  absl::StatusOr<store::Path> ListenForFolder();

  rpc::Server& server() { return *server_; }
  const rpc::Listener& listener() const { return *listeners_.front(); }

 private:
  rpc::Server& ForStrangers();

  const Flags& flags_;
  const rpc::Server::Options options_;
  rpc::Service& service_;
  std::unique_ptr<rpc::Server> server_;
  std::unique_ptr<rpc::Server> strangers_;
  std::vector<std::unique_ptr<rpc::Listener>> listeners_;  // They are the first to stop.
};

}  // namespace gradus::server
