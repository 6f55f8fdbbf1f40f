#include "gradus/server/rpc/http.h"

#include <deque>
#include <thread>
#include <utility>  // Boost 1.74's Asio needs this before it.

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/core/basic_stream.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>

namespace gradus::rpc {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Protocol = asio::generic::stream_protocol;

// One request and its response.
struct Exchange {
  explicit Exchange(asio::io_context& context) : stream(context) {}

  boost::beast::basic_stream<Protocol> stream;
  boost::beast::flat_buffer buffer;
  http::request<http::empty_body> request;
  http::response<http::string_body> response;
};

}  // namespace

struct HttpPage::Impl {
  void Begin(int connection) {
    constexpr size_t kMostConnections = 8;
    constexpr std::chrono::seconds kLongestExchange{10};
    // Past the limit the oldest goes, so that idle ones cannot use up the descriptors.
    std::erase_if(open, [](const std::weak_ptr<Exchange>& other) { return other.expired(); });
    if (open.size() >= kMostConnections) {
      open.front().lock()->stream.close();
      open.pop_front();
    }
    const auto exchange = std::make_shared<Exchange>(context);
    open.push_back(exchange);
    boost::system::error_code ignored;
    std::ignore = exchange->stream.socket().assign(Protocol(AF_UNSPEC, 0), connection, ignored);
    exchange->stream.expires_after(kLongestExchange);
    http::async_read(exchange->stream, exchange->buffer, exchange->request,
                     [this, exchange](const boost::system::error_code& error, size_t /*bytes*/) {
                       if (!error) Respond(exchange);
                     });
  }

  void Respond(const std::shared_ptr<Exchange>& exchange) const {
    auto& response = exchange->response;
    const auto target = exchange->request.target();
    const bool found = target.substr(0, target.find('?')) == path;
    response = {found ? http::status::ok : http::status::not_found, exchange->request.version()};
    response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
    response.keep_alive(false);
    if (found) response.body() = render();
    response.prepare_payload();
    http::async_write(exchange->stream, response,
                      [exchange](const boost::system::error_code& /*error*/, size_t /*bytes*/) {});
  }

  const std::string path;
  const std::function<std::string()> render;
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  std::deque<std::weak_ptr<Exchange>> open;
  std::thread thread{[this] { context.run(); }};
};

HttpPage::HttpPage(std::string path, std::function<std::string()> render)
    : impl_(new Impl{std::move(path), std::move(render)}) {}

HttpPage::~HttpPage() {
  impl_->context.stop();
  impl_->thread.join();
}

void HttpPage::Serve(int connection) {
  asio::post(impl_->context, [impl = impl_.get(), connection] { impl->Begin(connection); });
}

}  // namespace gradus::rpc
