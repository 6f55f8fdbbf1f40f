#include "gradus/server/engine/engine.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <thread>

#include "gradus/server/store/lock_holder.h"
#include "gradus/server/store/sqlite/folder.h"

namespace gradus::engine {
namespace {

using Clock = std::chrono::steady_clock;
using store::LockHolder;

// An engine stays for this long after its last client, so that a script's next command finds it.
constexpr std::chrono::seconds kLinger{5};
// A process that holds the folder and does not listen is given this long to leave.
constexpr std::chrono::seconds kTimeToLeave{5};
constexpr std::chrono::milliseconds kPollPeriod{10};
constexpr size_t kLongestPath = 480;
constexpr uintmax_t kLongestLog = 1 << 20;
// An engine reports this and its socket, or else an error.
constexpr std::string_view kListening = "listening:";

Path LogIn(const Path& folder) { return folder / "gradus.engine.log"; }
// This file asks an engine to leave, and the engine refuses by removing it.
Path RequestToLeave(const Path& folder) { return folder / "gradus.leave"; }

// A client that has no connection open may keep the engine by a shared lock on this file.
Path HoldOn(const Path& socket) { return socket.string() + ".held"; }

bool Exists(const Path& path) { return access(path.c_str(), F_OK) == 0; }

bool IsHeld(const absl::Status& status) {
  return core::ReasonName(status) == store::kLockIsHeld.name;
}

// An idle client connects to its socket again by itself, so the name must never pass to another
// folder. It stands for the path and for the lock's inode, and is empty if the lock has gone.
std::string SocketNameOf(const Path& folder) {
  struct stat lock{};
  if (stat(store::LockIn(folder).c_str(), &lock) != 0) return "";
  const std::string identity = fmt::format("{} {} {}", lock.st_dev, lock.st_ino, folder.string());
  return fmt::format("{:016x}", std::hash<std::string>()(identity));
}

// Leaves the caller's terminal, signals and files behind, except for the two descriptors.
void Detach(const Path& folder, int kept, int also_kept) {
  setsid();
  std::ignore = chdir("/");
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_DFL);
  std::error_code unknown;
  const bool is_long = std::filesystem::file_size(LogIn(folder), unknown) > kLongestLog;
  const int nothing = open("/dev/null", O_RDWR);
  const int log = open(LogIn(folder).c_str(),
                       O_WRONLY | O_CREAT | O_APPEND | (is_long ? O_TRUNC : 0), S_IRUSR | S_IWUSR);
  dup2(nothing, STDIN_FILENO);
  dup2(nothing, STDOUT_FILENO);
  dup2(log >= 0 ? log : nothing, STDERR_FILENO);
  std::vector<int> inherited;
  for (const Path& entry : std::filesystem::directory_iterator("/proc/self/fd", unknown))
    inherited.push_back(std::stoi(entry.filename()));
  for (const int descriptor : inherited) {
    if (descriptor > STDERR_FILENO && descriptor != kept && descriptor != also_kept)
      close(descriptor);
  }
}

absl::StatusOr<Path> Start(const Path& folder, Turn turn,
                           const std::function<absl::Status(Engine&)>& serve) {
  std::array<int, 2> ends{};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) return store::SystemFailure("start an engine for", folder);
  if (child == 0) {
    Detach(folder, ends[1], turn.descriptor());
    Engine engine(folder, std::move(turn), ends[1]);
    engine.Exit(serve(engine));
  }
  close(ends[1]);
  std::string report;
  std::array<char, 1024> piece{};
  for (ssize_t size = 0; (size = read(ends[0], piece.data(), piece.size())) > 0;)
    report.append(piece.data(), size);
  if (report.starts_with(kListening)) return report.substr(kListening.size());
  if (!report.empty()) return absl::FailedPreconditionError(report);
  return absl::UnavailableError(
      fmt::format("the engine was ended while it started; see {}", LogIn(folder).string()));
}

}  // namespace

absl::StatusOr<Path> WholePathOf(const Path& folder) {
  std::error_code error;
  Path whole = std::filesystem::absolute(folder, error);
  if (!error) whole = std::filesystem::weakly_canonical(whole, error);
  if (!error) return whole.has_filename() ? whole : whole.parent_path();
  return absl::FailedPreconditionError(fmt::format(
      "cannot reach {}: {}; use a folder that you can write", folder.string(), error.message()));
}

Turn::Turn(const Path& folder)
    : folder_(folder), lock_(store::WaitForLock(folder / "gradus.start.lock")) {}

absl::StatusOr<Turn> Turn::TakeOver(const Path& folder) {
  GRADUS_RETURN_IF_ERROR(store::MakePrivateFolder(folder));
  Turn turn(folder);
  const auto lock = [&] { return store::LockDataFolder(folder).status(); };
  const LockHolder holder = LockHolder::Read(store::LockIn(folder));
  if (!holder.is_engine || holder.IsOnAnotherHost() || !IsHeld(lock())) return turn;

  spdlog::info("asking the engine, process {}, to make way", holder.process);
  std::ofstream(RequestToLeave(folder)).close();
  const Clock::time_point deadline = Clock::now() + kTimeToLeave;
  absl::Status held;
  while (IsHeld(held = lock()) && Exists(RequestToLeave(folder)) && Clock::now() < deadline)
    std::this_thread::sleep_for(kPollPeriod);
  const bool has_refused = unlink(RequestToLeave(folder).c_str()) != 0;
  if (!IsHeld(held) || !has_refused) return turn;
  return absl::FailedPreconditionError(fmt::format(
      "{}. Its clients have ephemeral sessions, which would be lost; wait for them, or end it",
      core::Message(held)));
}

void Turn::Announce(const Path& socket, bool is_engine) {
  LockHolder holder = LockHolder::ThisProcess();
  holder.socket = socket;
  holder.is_engine = is_engine;
  holder.Write(store::LockIn(folder_));
  lock_.reset();
}

// The socket is not in the data folder, whose path may be too long for one, and whose filesystem
// may have none. The folder that it is in is never removed, so no other user can take its name.
absl::StatusOr<Path> SocketFor(const Path& folder) {
  const char* chosen = std::getenv("TMPDIR");
  for (const Path place : {"/tmp", chosen != nullptr ? chosen : "/tmp"}) {
    const Path sockets = place / fmt::format("gradus-{}", geteuid());
    if (!sockets.is_absolute()) continue;
    mkdir(sockets.c_str(), S_IRWXU);
    struct stat found{};
    if (lstat(sockets.c_str(), &found) == 0 && S_ISDIR(found.st_mode) &&
        found.st_uid == geteuid() && (found.st_mode & ACCESSPERMS) == S_IRWXU &&
        access(sockets.c_str(), W_OK) == 0)
      return sockets / SocketNameOf(folder);
  }
  return absl::FailedPreconditionError(
      "cannot make a private folder in /tmp for the engine's socket; set TMPDIR to a short path "
      "that you can write");
}

Engine::Engine(Path folder, Turn turn, int report)
    : folder_(std::move(folder)), turn_(std::move(turn)), report_(report) {
  unlink(RequestToLeave(folder_).c_str());
}

void Engine::Report(const std::string& text) {
  if (report_ < 0) return;
  std::ignore = write(report_, text.data(), text.size());
  close(std::exchange(report_, -1));
}

void Engine::ReportListening(const Path& socket) {
  socket_ = socket;
  last_client_ = Clock::now();
  turn_.Announce(socket, /*is_engine=*/true);
  Report(std::string(kListening) + socket.string());
}

bool Engine::ShouldLeave(size_t connections, bool has_ephemeral_sessions) {
  // Another store may be at that path by now, and an orderly stop would write to its files.
  if (SocketNameOf(folder_) != socket_.filename()) {
    for (const Path& file : {socket_, HoldOn(socket_)}) unlink(file.c_str());
    Exit(absl::NotFoundError("the data folder has been removed or moved"));
  }
  const bool has_clients = connections > 0 || IsHeld(store::Lock(HoldOn(socket_), "").status());
  if (has_clients) last_client_ = Clock::now();
  // If its socket has been tidied away, no new client can join until there is another engine.
  if (Exists(RequestToLeave(folder_)) || !Exists(socket_)) {
    if (!has_clients || !has_ephemeral_sessions) return true;
    unlink(RequestToLeave(folder_).c_str());
  }
  if (Clock::now() - last_client_ <= kLinger) return false;
  unlink(HoldOn(socket_).c_str());
  return true;
}

void Engine::Exit(const absl::Status& status) {
  if (!status.ok()) spdlog::critical("{}", core::Message(status));
  Report(core::Message(status));
  _exit(status.ok() ? 0 : 1);
}

absl::StatusOr<Path> Attach(const Path& folder, const std::function<absl::Status(Engine&)>& serve) {
  if (folder.string().size() > kLongestPath) {
    return absl::FailedPreconditionError(fmt::format(
        "the folder's path has {} bytes, and SQLite leaves room for {}; use a shorter one",
        folder.string().size(), kLongestPath));
  }
  const auto with_cure = [](const absl::Status& status, std::string_view cure) {
    return absl::FailedPreconditionError(fmt::format("{}; {}", core::Message(status), cure));
  };
  constexpr std::string_view kWritable = "use a folder that you can write";
  if (const absl::Status made = store::MakePrivateFolder(folder); !made.ok())
    return with_cure(made, kWritable);
  Turn turn(folder);
  for (const Clock::time_point deadline = Clock::now() + kTimeToLeave;;
       std::this_thread::sleep_for(kPollPeriod)) {
    const absl::Status held =
        store::Lock(store::LockIn(folder), "the data folder " + folder.string()).status();
    if (held.ok()) return Start(folder, std::move(turn), serve);
    if (!IsHeld(held)) return with_cure(held, kWritable);
    const LockHolder holder = LockHolder::Read(store::LockIn(folder));
    if (holder.IsOnAnotherHost()) {
      return with_cure(held,
                       "a folder serves one host at a time, so run there, use another folder, or "
                       "connect to a server");
    }
    if (Exists(holder.socket)) return holder.socket;
    if (Clock::now() > deadline)
      return with_cure(held, "it cannot be joined from here, so use its own address, or end it");
  }
}

}  // namespace gradus::engine
