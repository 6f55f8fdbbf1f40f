#include "gradus/server/rpc/security/address.h"

#include <absl/strings/numbers.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <memory>

namespace gradus::rpc {
namespace {

bool IsLoopback(const addrinfo& address) {
  if (address.ai_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr);
  }
  const auto* v4 = reinterpret_cast<const sockaddr_in*>(address.ai_addr);
  return ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

// gRPC does not say why it could not bind, so try first. Returns errno, or 0.
int TryBind(const addrinfo& address) {
  const int probe = socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const int error = bind(probe, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  close(probe);
  return error;
}

}  // namespace

absl::StatusOr<Address> ClaimAddress(const std::string& text, bool public_allowed) {
  const auto refuse = [&](std::string_view why) {
    return absl::InvalidArgumentError(
        fmt::format("cannot listen on {}: {}", core::Quote(text), why));
  };
  if (constexpr std::string_view kUnix = "unix:"; text.starts_with(kUnix)) {
    const std::string path = text.substr(kUnix.size());
    if (path.empty()) return refuse("unix: needs a path after it");
    GRADUS_ASSIGN_OR_RETURN(store::LockFile lock,
                            store::Lock(path + ".lock", "the socket " + path));
    return Address{.host = text, .lock = std::move(lock)};
  }

  const size_t colon = text.rfind(':');
  int port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 0 || port > UINT16_MAX) {
    return refuse("write HOST:PORT, with a port from 0 to 65535, or unix:PATH");
  }
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  // One address only: with a name for two, a second server could start on the other.
  const addrinfo hints{.ai_family = host.find(':') == std::string::npos ? AF_INET : AF_INET6,
                       .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return refuse(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  if (!public_allowed && !IsLoopback(*found)) {
    return refuse(
        "it is not a loopback address, so it needs --tls-cert and --tls-key, with --token-file or "
        "--tls-client-ca; or else --insecure");
  }
  if (const int error = TryBind(*found)) return refuse(std::generic_category().message(error));

  std::array<char, NI_MAXHOST> numeric{};
  getnameinfo(found->ai_addr, found->ai_addrlen, numeric.data(), numeric.size(), nullptr, 0,
              NI_NUMERICHOST);
  return Address{
      .host = found->ai_family == AF_INET6 ? fmt::format("[{}]", numeric.data()) : numeric.data(),
      .port = port};
}

}  // namespace gradus::rpc
