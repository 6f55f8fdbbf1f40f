#include "gradus/server/rpc/listener.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>

namespace gradus::rpc {
namespace {

bool IsLoopback(const addrinfo& address) {
  if (address.ai_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr);
  }
  const auto* v4 = reinterpret_cast<const sockaddr_in*>(address.ai_addr);
  return ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

absl::Status FromErrno() { return absl::UnavailableError(std::generic_category().message(errno)); }

absl::Status CannotListen(const std::string& address, const absl::Status& why) {
  return absl::InvalidArgumentError(
      fmt::format("cannot listen on {}: {}", core::Quote(address), core::Message(why)));
}

// The kernel gives out the lowest descriptor that is free, so connections that keep below a ceiling
// leave all those above it for the store.
bool HasDescriptors(int any_open, int spare) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const int lowest_free = fcntl(any_open, F_DUPFD_CLOEXEC, 0);
  if (lowest_free < 0) return false;
  close(lowest_free);
  return lowest_free + std::min<rlim_t>(spare, limit.rlim_cur / 3) < limit.rlim_cur;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(const std::string& text,
                                                         bool public_allowed) {
  constexpr std::string_view kUnix = "unix:";
  std::unique_ptr<Listener> self(new Listener);
  self->address_ = text;
  const absl::Status bound = text.starts_with(kUnix)
                                 ? self->BindPath(text.substr(kUnix.size()), /*takes_lock=*/true)
                                 : self->BindPort(text, public_allowed);
  if (!bound.ok()) return CannotListen(text, bound);
  return self;
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::BindOwn(const std::string& path) {
  std::unique_ptr<Listener> self(new Listener);
  self->address_ = "unix:" + path;
  const absl::Status bound = self->BindPath(path, /*takes_lock=*/false);
  if (!bound.ok()) return CannotListen(self->address_, bound);
  return self;
}

absl::Status Listener::BindPath(const std::string& path, bool takes_lock) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty()) return absl::InvalidArgumentError("unix: needs a path after it");
  if (path.size() >= sizeof address.sun_path)
    return absl::InvalidArgumentError(
        "the path is longer than the 107 bytes that a socket may have");
  path.copy(address.sun_path, path.size());
  if (takes_lock) {
    GRADUS_ASSIGN_OR_RETURN(lock_, store::Lock(path + ".lock", "the socket " + path));
  }
  if (std::error_code unknown; std::filesystem::is_socket(path, unknown)) unlink(path.c_str());
  socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return FromErrno();
  path_ = path;
  return absl::OkStatus();
}

absl::Status Listener::BindPort(const std::string& text, bool public_allowed) {
  const size_t colon = text.rfind(':');
  int port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 0 || port > UINT16_MAX) {
    return absl::InvalidArgumentError("write HOST:PORT, with a port from 0 to 65535, or unix:PATH");
  }
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  // One address only: with a name for two, a second server could start on the other.
  const addrinfo hints{.ai_family = host.find(':') == std::string::npos ? AF_INET : AF_INET6,
                       .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found))
    return absl::InvalidArgumentError(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  if (!public_allowed && !IsLoopback(*found)) {
    return absl::InvalidArgumentError(
        "it is not a loopback address, so it needs --tls-cert and --tls-key, with --token-file or "
        "--tls-client-ca; or else --insecure");
  }

  socket_ = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  // Each connection inherits the second option.
  const int on = 1;
  setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (bind(socket_, found->ai_addr, found->ai_addrlen) != 0 ||
      getsockname(socket_, found->ai_addr, &found->ai_addrlen) != 0) {
    return FromErrno();
  }
  std::array<char, NI_MAXHOST> numeric_host{};
  std::array<char, NI_MAXSERV> numeric_port{};
  getnameinfo(found->ai_addr, found->ai_addrlen, numeric_host.data(), numeric_host.size(),
              numeric_port.data(), numeric_port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  address_ = fmt::format(fmt::runtime(found->ai_family == AF_INET6 ? "[{}]:{}" : "{}:{}"),
                         numeric_host.data(), numeric_port.data());
  return absl::OkStatus();
}

Listener::~Listener() {
  stopping_ = true;
  shutdown(socket_, SHUT_RDWR);  // This wakes the thread.
  if (thread_.joinable()) thread_.join();
  close(socket_);
  if (!path_.empty()) unlink(path_.c_str());
}

absl::Status Listener::LetAllUsersConnect() {
  if (path_.empty() || chmod(path_.c_str(), DEFFILEMODE) == 0) return absl::OkStatus();
  return CannotListen(address_, FromErrno());
}

absl::Status Listener::Start(int spare_descriptors, std::function<void(int)> take) {
  if (listen(socket_, INT_MAX) != 0) return CannotListen(address_, FromErrno());
  thread_ = std::thread(&Listener::Accept, this, spare_descriptors, std::move(take));
  return absl::OkStatus();
}

void Listener::Accept(int spare_descriptors, const std::function<void(int)>& take) {
  constexpr std::chrono::milliseconds kPause{10};
  while (!stopping_) {
    pollfd waiting{.fd = socket_, .events = POLLIN};
    poll(&waiting, 1, is_full_ ? 0 : -1);
    is_full_ = !HasDescriptors(socket_, spare_descriptors);
    const int connection =
        is_full_ ? -1 : accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (connection >= 0) {
      take(connection);
    } else if (!stopping_) {
      std::this_thread::sleep_for(kPause);
    }
  }
}

}  // namespace gradus::rpc
