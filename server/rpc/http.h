#pragma once

#include <functional>
#include <memory>
#include <string>

namespace gradus::rpc {

// Serves one page of plain text over HTTP, on one thread. A connection that is idle holds up no
// other.
class HttpPage {
 public:
  HttpPage(std::string path, std::function<std::string()> render);
  ~HttpPage();

  // Takes over a connection. Any thread may call.
  void Serve(int connection);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gradus::rpc
