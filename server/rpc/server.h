#pragma once

#include <memory>
#include <string>

#include "gradus/server/rpc/address.h"
#include "gradus/server/session/session_table.h"

namespace gradus::rpc {

// The gRPC server, with health and reflection. Destroying it stops it and waits for its handlers.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(Address address,
                                                       session::SessionTable& sessions);
  virtual ~Server() = default;

  // With the port that was chosen, if 0 was asked for.
  virtual std::string address() const = 0;
};

}  // namespace gradus::rpc
