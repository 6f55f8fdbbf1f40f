#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <optional>

#include "gradus/server/async/waiting.h"
#include "gradus/server/rpc/metrics.h"
#include "gradus/server/rpc/security/tokens.h"
#include "gradus/server/session/session_table.h"

namespace gradus::rpc {

class Stream;

// Finds the handler for each call. Every call but a health check passes the gate on its way there,
// which authenticates it and applies the limit on calls. A handler can reach sessions only by the
// Call that it gets there.
class Service {
 public:
  // Without `tokens`, every caller is the default tenant.
  Service(session::SessionTable& sessions, Metrics& metrics, std::optional<Tokens> tokens)
      : sessions_(sessions), metrics_(metrics), tokens_(std::move(tokens)) {}

  // These are handlers for a Server. The last two answer only health checks.
  async::Task<absl::Status> Serve(Stream& stream);
  async::Task<absl::Status> ServeHealth(Stream& stream);
  // It tells a user who is not admitted how to get in. Members of `group` are admitted, if it is
  // set.
  async::Task<absl::Status> ServeStranger(const std::string& group, Stream& stream);

  // Sets what health checks are told.
  void SetServing(bool serving);
  size_t open_calls() const { return open_calls_; }

 private:
  absl::StatusOr<std::string> Authenticate(const Stream& stream) const;

  session::SessionTable& sessions_;
  Metrics& metrics_;
  const std::optional<Tokens> tokens_;
  std::atomic<size_t> open_calls_ = 0;
  std::atomic<size_t> health_watchers_ = 0;
  std::atomic<bool> serving_ = true;
  async::Signal serving_changed_{sessions_.scheduler()};
};

}  // namespace gradus::rpc
