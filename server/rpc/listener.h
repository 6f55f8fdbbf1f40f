#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "gradus/server/store/file_system.h"

namespace gradus::rpc {

// A socket that accepts connections. gRPC's own would not say whose a connection is, and never
// accepts again once it has run out of descriptors.
class Listener {
 public:
  // Claims HOST:PORT or unix:PATH. It refuses an address that is in use, and unless
  // `public_allowed`, one that other machines could reach.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const std::string& text,
                                                        bool public_allowed);
  // Takes over the Unix socket at a path that the caller knows to be its own.
  static absl::StatusOr<std::unique_ptr<Listener>> BindOwn(const std::string& path);
  ~Listener();

  // Without this, only its owner can open a Unix socket.
  absl::Status LetAllUsersConnect();

  // Gives each connection's descriptor to `take`, on a thread of its own. While fewer than
  // `spare_descriptors` are left to the process, new connections wait.
  absl::Status Start(int spare_descriptors, std::function<void(int)> take);

  // It has the port that was chosen, if 0 was asked for.
  const std::string& address() const { return address_; }
  // Whether connections are waiting for descriptors.
  bool is_full() const { return is_full_; }

 private:
  Listener() = default;
  absl::Status BindPath(const std::string& path, bool takes_lock);
  absl::Status BindPort(const std::string& text, bool public_allowed);
  void Accept(int spare_descriptors, const std::function<void(int)>& take);

  int socket_ = -1;
  std::string address_;
  std::string path_;  // It is empty unless this is a Unix socket.
  // Binding takes over another server's Unix socket without a word, so each has a lock beside it.
  std::optional<store::LockFile> lock_;
  std::atomic<bool> is_full_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace gradus::rpc
