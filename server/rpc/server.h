#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "gradus/server/async/scheduler.h"

namespace grpc {
class AsyncGenericService;
class Server;
class ServerCompletionQueue;
class ResourceQuota;
namespace experimental {
class ExternalConnectionAcceptor;
}  // namespace experimental
}  // namespace grpc

namespace gradus::rpc {

class Stream;

// The transport: it takes connections, and hands each call to `handler`. Its few threads do all of
// the network's work, however many calls are open. Destroying it stops it, and waits for the
// handlers.
class Server {
 public:
  using Handler = std::function<async::Task<absl::Status>(Stream&)>;

  struct Options {
    // These three are PEM text. Without a certificate there is no TLS. With an authority, clients
    // need a certificate that it has signed.
    std::string certificate;
    std::string key;
    std::string client_authority;

    size_t max_message_bytes = 1024;
    // For messages that have not been read yet. Past it, gRPC cuts streams.
    size_t buffer_bytes = 0;
    size_t most_threads = 1;
    // Past this many, the oldest is cut.
    std::optional<size_t> most_connections;
  };

  static absl::StatusOr<std::unique_ptr<Server>> Start(const Options& options, Handler handler);
  ~Server();

  // Takes over a connection. Any thread may call this and the next.
  void Adopt(int connection);
  // Cancels the calls that have waited too long for their clients.
  void CutOverdueCalls();
  // Connections are counted only if they have a limit.
  size_t CountConnections();

 private:
  Server(const Options& options, Handler handler);
  void LimitConnections(int connection, size_t most);
  async::Task<> AcceptCalls();
  void Poll(size_t index);
  void CountCalls(int64_t change);
  void SetBufferLimit(int64_t open_calls);
  async::Task<> Serve(std::unique_ptr<Stream> stream);

  const Options options_;
  const Handler handler_;
  const std::unique_ptr<grpc::AsyncGenericService> service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  const std::unique_ptr<grpc::ResourceQuota> quota_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::atomic<int64_t> open_calls_ = 0;
  std::mutex mutex_;
  std::condition_variable more_calls_;
  std::list<Stream*> streams_;
  std::vector<std::pair<int, ino_t>> connections_;  // It is empty unless they have a limit.
  async::TaskGroup calls_;
  std::vector<std::thread> threads_;
};

}  // namespace gradus::rpc
