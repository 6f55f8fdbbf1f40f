#include "gradus/server/front.h"

#include "gradus/server/engine/engine.h"
#include "gradus/server/rpc/security/local_users.h"

namespace gradus::server {

absl::Status Front::Start() {
  GRADUS_ASSIGN_OR_RETURN(
      server_, rpc::Server::Start(options_, std::bind_front(&rpc::Service::Serve, &service_)));
  return absl::OkStatus();
}

absl::Status Front::Listen(std::unique_ptr<rpc::Listener> listener, bool only_local_users) {
  // The store needs a few for its files, or one for each connection to PostgreSQL.
  constexpr int kSpareDescriptors = 64;
  if (only_local_users && !flags_.allow_group.empty())
    GRADUS_RETURN_IF_ERROR(listener->LetAllUsersConnect());
  listeners_.push_back(std::move(listener));
  return listeners_.back()->Start(kSpareDescriptors, [this, only_local_users](int connection) {
    const bool admitted =
        !only_local_users || rpc::IsFromAdmittedUser(connection, flags_.allow_group);
    (admitted ? *server_ : ForStrangers()).Adopt(connection);
  });
}

absl::StatusOr<store::Path> Front::ListenForFolder() {
  if (!options_.certificate.empty()) return absl::UnavailableError("the server needs TLS");
  GRADUS_ASSIGN_OR_RETURN(const store::Path folder, engine::WholePathOf(flags_.data));
  GRADUS_ASSIGN_OR_RETURN(const store::Path socket, engine::SocketFor(folder));
  GRADUS_ASSIGN_OR_RETURN(auto listener, rpc::Listener::BindOwn(socket));
  GRADUS_RETURN_IF_ERROR(Listen(std::move(listener), /*only_local_users=*/false));
  return socket;
}

rpc::Server& Front::ForStrangers() {
  if (!strangers_) {
    const auto refuse = [this](rpc::Stream& stream) {
      return service_.ServeStranger(flags_.allow_group, stream);
    };
    // The same certificate has served once, so this cannot fail.
    strangers_ = *rpc::Server::Start({.certificate = options_.certificate,
                                      .key = options_.key,
                                      .most_connections = kOpenConnections},
                                     refuse);
  }
  return *strangers_;
}

}  // namespace gradus::server
