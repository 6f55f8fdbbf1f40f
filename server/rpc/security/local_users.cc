#include "gradus/server/rpc/security/local_users.h"

#include <grp.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

namespace gradus::rpc {
namespace {

void CopyEnd(const sockaddr_storage& end, __be16& port, __be32* address) {
  if (end.ss_family == AF_INET) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(end);
    port = v4.sin_port;
    std::memcpy(address, &v4.sin_addr, sizeof v4.sin_addr);
  } else {
    const auto& v6 = reinterpret_cast<const sockaddr_in6&>(end);
    port = v6.sin6_port;
    std::memcpy(address, &v6.sin6_addr, sizeof v6.sin6_addr);
  }
}

// Looks up the socket that has the other end of a TCP connection, as sock_diag(7) describes.
std::optional<uid_t> OwnerOf(const sockaddr_storage& theirs, const sockaddr_storage& ours) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
            {.sdiag_family = static_cast<uint8_t>(theirs.ss_family),
             .sdiag_protocol = IPPROTO_TCP,
             .idiag_states = ~0U,
             .id = {.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  CopyEnd(theirs, request.body.id.idiag_sport, request.body.id.idiag_src);
  CopyEnd(ours, request.body.id.idiag_dport, request.body.id.idiag_dst);
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (kernel < 0 || send(kernel, &request, sizeof request, 0) < 0 ||
      recv(kernel, &reply, sizeof reply, 0) < 0) {
    spdlog::error(
        "the kernel does not say whose a connection is ({}); listen on unix:PATH, or use "
        "--token-file",
        std::generic_category().message(errno));
  }
  close(kernel);
  // A socket that its owner has already closed is reported as root's.
  if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_state != TCP_ESTABLISHED ||
      reply.body.idiag_inode == 0) {
    return std::nullopt;
  }
  return reply.body.idiag_uid;
}

std::optional<uid_t> UserOf(int connection) {
  sockaddr_storage ours{};
  sockaddr_storage theirs{};
  socklen_t size = sizeof ours;
  if (getsockname(connection, reinterpret_cast<sockaddr*>(&ours), &size) != 0) return std::nullopt;
  if (ours.ss_family == AF_UNIX) {
    ucred peer{};
    size = sizeof peer;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
    return peer.uid;
  }
  size = sizeof theirs;
  if (getpeername(connection, reinterpret_cast<sockaddr*>(&theirs), &size) != 0)
    return std::nullopt;
  return OwnerOf(theirs, ours);
}

// Only the listener's thread calls this, so the static results of these look-ups are safe.
bool IsMember(uid_t uid, const std::string& name) {
  const group* found = getgrnam(name.c_str());
  if (found == nullptr) return false;
  const gid_t wanted = found->gr_gid;
  const passwd* user = getpwuid(uid);
  if (user == nullptr) return false;
  int count = NGROUPS_MAX;
  std::vector<gid_t> groups(count);
  groups.resize(std::max(getgrouplist(user->pw_name, user->pw_gid, groups.data(), &count), 0));
  return std::ranges::count(groups, wanted) > 0;
}

}  // namespace

bool IsFromAdmittedUser(int connection, const std::string& group) {
  const std::optional<uid_t> user = UserOf(connection);
  return user && (*user == 0 || *user == geteuid() || (!group.empty() && IsMember(*user, group)));
}

}  // namespace gradus::rpc
