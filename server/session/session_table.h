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
  size_t transfer_bytes = size_t{1} << 30;
  size_t max_sessions = 1'000'000;
  size_t max_streams = 2000;
  size_t max_message_bytes = size_t{64} << 20;
};

// Whether `text` may be the id of a session or the name of a tenant. Such names go into logs and
// headers as they are.
bool IsPlainName(const std::string& text);

// All sessions, by name. Its own lock covers only the look-up. Any thread may call.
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
  absl::StatusOr<Handle> Find(const store::SessionName& name);

  absl::StatusOr<Page> List(const store::SessionName& after, size_t most);

  const Limits& limits() const { return limits_; }
  MemoryBudget& memory() { return memory_; }
  // For large vectors on their way in or out.
  MemoryBudget& transfers() { return transfers_; }

  // Durable and ephemeral, of all tenants.
  absl::StatusOr<uint64_t> Count();

  // Deletes sessions past their ttl, and gives back memory and disk that nothing uses.
  // An error means that the store is out of reach.
  absl::Status Tidy();
  // Leaves no log to replay, for a clean stop.
  void SnapshotAll();

 private:
  struct Slot {
    std::unique_ptr<Session> session;
    size_t handles = 0;
    bool counted = false;  // In `ephemeral_`.
  };
  using Slots = std::map<store::SessionName, Slot>;

  Handle Pin(Slots::iterator slot);  // `mutex_` is held, and is not when the handle is dropped.
  // With `after`, only that tenant's.
  std::vector<Handle> Resident(Residence residence, const store::SessionName* after = nullptr,
                               size_t most = SIZE_MAX);
  void MakeRoom(size_t target_bytes);

  store::Store& store_;
  const Limits limits_;
  MemoryBudget memory_;
  MemoryBudget transfers_;
  std::atomic<size_t> ephemeral_ = 0;
  std::mutex mutex_;
  Slots slots_;  // Those that are in memory or have a handle.
};

}  // namespace gradus::session
