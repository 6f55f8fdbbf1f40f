// An engine is a server that a client starts for a data folder, and that leaves once it has no
// clients. Every client does that by running `gradus-server --attach DIR`.

#pragma once

#include <chrono>
#include <functional>

#include "gradus/server/store/file_system.h"

namespace gradus::engine {

using store::Path;

// The one spelling of a folder's path, which depends on no other folder that may go.
absl::StatusOr<Path> WholePathOf(const Path& folder);

// The right to start a server on a folder. Whoever else wants to start or to join one waits until
// it is given up, which is when that server listens or has failed.
class Turn {
 public:
  // For a server that the user has started. An engine makes way for it, and the engine's clients
  // then join it, unless that would lose their ephemeral sessions.
  static absl::StatusOr<Turn> TakeOver(const Path& folder);
  explicit Turn(const Path& folder);

  // Tells those who attach where to connect, if anywhere, and gives up the turn.
  void Announce(const Path& socket, bool is_engine);
  int descriptor() const { return lock_ ? fileno(lock_.get()) : -1; }

 private:
  Path folder_;
  store::LockFile lock_;
};

// The path of the socket for the folder's server, which must hold the folder.
absl::StatusOr<Path> SocketFor(const Path& folder);

// The engine's own side.
class Engine {
 public:
  // `report` is the pipe on which the process that has started it waits.
  Engine(Path folder, Turn turn, int report);

  void ReportListening(const Path& socket);
  // Call this several times a second. It ends the process if the folder has been removed or moved.
  bool ShouldLeave(size_t connections, bool has_ephemeral_sessions);
  [[noreturn]] void Exit(const absl::Status& status);

 private:
  void Report(const std::string& text);

  const Path folder_;
  Turn turn_;
  int report_;
  Path socket_;
  std::chrono::steady_clock::time_point last_client_;
};

// Gives the socket of the server that has `folder`, which is a whole path. If there is none, it
// starts a process that calls `serve`. This process must have only one thread.
absl::StatusOr<Path> Attach(const Path& folder, const std::function<absl::Status(Engine&)>& serve);

}  // namespace gradus::engine
