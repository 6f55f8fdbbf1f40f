#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "gradus/server/session/session.h"

namespace gradus::session {

struct Limits {
  size_t max_dimension = 200'000'000;
  size_t memory_bytes = size_t{1} << 30;
};

// All sessions, by id. Its own lock covers only the look-up. Any thread may call.
class SessionTable {
 public:
  // Keeps an id's Session alive. It must not outlive the table.
  using Handle = std::shared_ptr<Session>;

  struct Page {
    std::vector<Info> sessions;
    bool more = false;
  };

  SessionTable(store::Store& store, Limits limits);

  // Fails only for an id that is not allowed; the Session knows whether anything is there.
  absl::StatusOr<Handle> Find(const std::string& id);

  absl::StatusOr<Page> List(const std::string& after_id, size_t most);

  const Limits& limits() const { return limits_; }
  MemoryBudget& memory() { return memory_; }

  // Deletes sessions past their ttl, and gives back memory and disk that nothing uses.
  void Tidy();
  // Leaves no log to replay, for a clean stop.
  void SnapshotAll();

 private:
  struct Slot {
    std::unique_ptr<Session> session;
    size_t handles = 0;
  };
  using Slots = std::map<std::string, Slot>;

  Handle Pin(Slots::iterator slot);  // `mutex_` is held, and is not when the handle is dropped.
  std::vector<Handle> Resident(Session::Residence residence, const std::string& after_id = "",
                               size_t most = SIZE_MAX);
  void MakeRoom(size_t target_bytes);

  store::Store& store_;
  const Limits limits_;
  MemoryBudget memory_;
  std::mutex mutex_;
  Slots slots_;  // Those that are in memory or have a handle.
};

}  // namespace gradus::session
