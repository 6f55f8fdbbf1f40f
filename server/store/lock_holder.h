// Who holds a lock, as its file says. The text means nothing once the lock is free.

#pragma once

#include <filesystem>
#include <string>

namespace gradus::store {

// A field is empty if the file does not have it.
struct LockHolder {
  static LockHolder ThisProcess();
  static LockHolder Read(const std::filesystem::path& lock);
  // Only the holder may call this. It can fail unseen, since the lock does not depend on it.
  void Write(const std::filesystem::path& lock) const;

  bool IsOnAnotherHost() const { return !host.empty() && host != ThisProcess().host; }

  std::string host;
  std::string process;
  std::string socket;      // The path at which its user can reach it on that host.
  bool is_engine = false;  // A client has started it.
};

}  // namespace gradus::store
