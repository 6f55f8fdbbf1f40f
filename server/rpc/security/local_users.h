// A server with no tokens admits only certain users of its own machine. The kernel says whose a
// connection is, so they need no set-up.

#pragma once

#include <string>

namespace gradus::rpc {

// Whether the other end of a connection over loopback or a Unix socket belongs to this process's
// user, to root, or to a member of `group`, which may be empty.
bool IsFromAdmittedUser(int connection, const std::string& group);

}  // namespace gradus::rpc
