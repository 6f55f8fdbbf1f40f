// The configuration file and the token file. What is accepted must be within the flags' own ranges.

#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "gradus/server/flags.h"
#include "gradus/server/rpc/security/tokens.h"
#include "gradus/tests/fuzz/require.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const int kFile = memfd_create("config", 0);
  gradus::Require(ftruncate(kFile, 0) == 0 &&
                  pwrite(kFile, data, size, 0) == static_cast<ssize_t>(size));
  std::string program = "gradus-server";
  std::string flag = fmt::format("--config=/proc/self/fd/{}", kFile);
  std::array arguments{program.data(), flag.data()};
  const auto parsed = gradus::server::ParseFlags(arguments.size(), arguments.data());
  if (const auto* flags = std::get_if<gradus::server::Flags>(&parsed)) {
    const gradus::session::Limits& limits = flags->limits;
    gradus::Require(limits.memory_bytes > 0 && limits.max_streams > 0 && flags->threads > 0 &&
                    limits.max_message_bytes <= INT32_MAX && flags->drain_seconds >= 0 &&
                    limits.stall_timeout.count() > 0);
  } else {
    gradus::Require(std::get<int>(parsed) == 2);
  }
  gradus::rpc::Tokens::Parse({reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}
