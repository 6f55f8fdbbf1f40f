#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "gradus/server/async/scheduler.h"
#include "gradus/server/rpc/security/address.h"

namespace grpc {
class AsyncGenericService;
class Server;
class ServerCompletionQueue;
}  // namespace grpc

namespace gradus::rpc {

class Stream;

// The transport: it listens, and hands each call to `handler`. Its few threads do all of the
// network's work, however many calls are open. Destroying it stops it, and waits for the handlers.
class Server {
 public:
  using Handler = std::function<async::Task<absl::Status>(Stream&)>;

  struct Options {
    // These three are PEM text. Without a certificate there is no TLS. With an authority, clients
    // need a certificate that it has signed.
    std::string certificate;
    std::string key;
    std::string client_authority;

    size_t max_message_bytes = size_t{4} << 20;
    size_t most_threads = 1;
  };

  static absl::StatusOr<std::unique_ptr<Server>> Start(Address address, const Options& options,
                                                       Handler handler);
  ~Server();

  // It has the port that was chosen, if 0 was asked for.
  std::string address() const { return address_.ToString(); }

 private:
  Server(Address address, Handler handler);
  async::Task<> AcceptCalls();
  void Poll(size_t index);
  void CountCalls(int64_t change);
  async::Task<> Serve(std::unique_ptr<Stream> stream);

  Address address_;
  const Handler handler_;
  const std::unique_ptr<grpc::AsyncGenericService> service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::atomic<int64_t> open_calls_ = 0;
  std::mutex mutex_;
  std::condition_variable more_calls_;
  async::TaskGroup calls_;
  std::vector<std::thread> threads_;
};

}  // namespace gradus::rpc
