#include "gradus/server/store/lock_holder.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>

namespace gradus::store {

LockHolder LockHolder::ThisProcess() {
  utsname system{};
  uname(&system);
  return {.host = system.nodename, .process = std::to_string(getpid())};
}

LockHolder LockHolder::Read(const std::filesystem::path& lock) {
  LockHolder holder;
  std::ifstream file(lock);
  for (std::string* line : {&holder.host, &holder.process, &holder.socket})
    std::getline(file, *line);
  file >> holder.is_engine;
  return holder;
}

void LockHolder::Write(const std::filesystem::path& lock) const {
  // It is overwritten, since truncating a file takes a millisecond. What is left over is never
  // read.
  std::fstream(lock) << host << '\n' << process << '\n' << socket << '\n' << is_engine << '\n';
}

}  // namespace gradus::store
