#pragma once

#include <memory>
#include <optional>
#include <string>

#include "gradus/server/rpc/address.h"
#include "gradus/server/rpc/metrics.h"
#include "gradus/server/rpc/tokens.h"
#include "gradus/server/session/session_table.h"

namespace gradus::rpc {

// Certificates and keys are PEM text.
struct Security {
  std::string certificate;  // Empty: no TLS.
  std::string key;
  std::string client_authority;  // If set, clients need a certificate that it signed.
  std::optional<Tokens> tokens;
};

// The gRPC server, with health and reflection. Destroying it stops it and waits for its handlers.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(Address address, const Security& security,
                                                       session::SessionTable& sessions,
                                                       Metrics& metrics);
  // One that answers only health checks, without TLS, for probes that have no certificate.
  static absl::StatusOr<std::unique_ptr<Server>> StartHealthOnly(Address address);
  virtual ~Server() = default;

  // With the port that was chosen, if 0 was asked for.
  virtual std::string address() const = 0;
  virtual size_t open_calls() const = 0;
  // What health checks are told.
  virtual void SetServing(bool serving) = 0;
};

}  // namespace gradus::rpc
