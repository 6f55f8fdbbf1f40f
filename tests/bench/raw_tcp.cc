// The floor for a remote step: float32 Adam in one bare loop, behind a plain TCP socket on
// loopback. It has no framing, checks or retries. Usage: raw_tcp DIMENSION SECONDS; prints the
// median in µs.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

bool Receive(int socket, std::vector<float>& values) {
  const size_t bytes = values.size() * sizeof(float);
  return recv(socket, values.data(), bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes);
}

bool Send(int socket, const std::vector<float>& values) {
  const size_t bytes = values.size() * sizeof(float);
  return send(socket, values.data(), bytes, 0) == static_cast<ssize_t>(bytes);
}

int WithoutDelay(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

void Adam(size_t size, const float* __restrict g, float* __restrict x, float* __restrict m,
          float* __restrict s, double step) {
  const auto rate = static_cast<float>(1e-3 / (1 - std::pow(0.9, step)));
  const auto unbias = static_cast<float>(1 / std::sqrt(1 - std::pow(0.999, step)));
  for (size_t i = 0; i < size; ++i) {
    m[i] = 0.9F * m[i] + 0.1F * g[i];
    s[i] = 0.999F * s[i] + 0.001F * g[i] * g[i];
    x[i] -= rate * m[i] / (unbias * std::sqrt(s[i]) + 1e-8F);
  }
}

void Serve(int socket, size_t size) {
  std::vector<float> g(size);
  std::vector<float> x(size);
  std::vector<float> m(size);
  std::vector<float> s(size);
  for (int step = 1; Receive(socket, g); ++step) {
    Adam(size, g.data(), x.data(), m.data(), s.data(), step);
    if (!Send(socket, x)) return;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const size_t size = std::strtoull(argv[1], nullptr, 10);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, generic, length) != 0 || listen(listener, 1) != 0 ||
      getsockname(listener, generic, &length) != 0)
    return 1;
  if (fork() == 0) {
    Serve(WithoutDelay(accept(listener, nullptr, nullptr)), size);
    return 0;
  }

  const int server = WithoutDelay(socket(AF_INET, SOCK_STREAM, 0));
  if (connect(server, generic, length) != 0) return 1;
  const std::vector<float> gradient(size, 0.5F);
  std::vector<float> point(size);
  std::vector<double> times;
  using Clock = std::chrono::steady_clock;
  for (const auto end = Clock::now() + std::chrono::duration<double>(std::strtod(argv[2], nullptr));
       Clock::now() < end;) {
    const auto began = Clock::now();
    if (!Send(server, gradient) || !Receive(server, point)) return 1;
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - began).count());
  }
  close(server);
  wait(nullptr);
  std::ranges::sort(times);
  std::printf("%g\n", times[times.size() / 2]);
}
