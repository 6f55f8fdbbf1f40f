#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "gradus/server/session/session.h"

namespace gradus::session {

struct Limits {
  size_t max_dimension = 200'000'000;
  size_t memory_bytes = size_t{1} << 30;
  size_t transfer_bytes = size_t{1} << 30;
  size_t max_sessions = 1'000'000;
  size_t max_streams = 10'000;
  size_t max_message_bytes = size_t{64} << 20;
  std::chrono::seconds stall_timeout{30};
};

// Whether `text` may be the id of a session or the name of a tenant. Such names go into logs and
// headers as they are.
bool IsPlainName(const std::string& text);

// All sessions, by name, and the threads that serve them. Its own lock covers only the look-up. Any
// thread may call.
class SessionTable {
  struct Slot {
    std::unique_ptr<Session> session;
    size_t handles = 0;
    bool counted = false;  // Whether `ephemeral_` counts it.
  };
  using Slots = std::map<store::SessionName, Slot>;

 public:
  // It keeps an id's Session alive, and must not outlive the table.
  class Handle {
   public:
    Handle(Handle&& other) noexcept
        : table_(std::exchange(other.table_, nullptr)), slot_(other.slot_) {}
    ~Handle();
    Session& operator*() const { return *slot_->second.session; }
    Session* operator->() const { return slot_->second.session.get(); }

   private:
    friend SessionTable;
    // The table's lock must be held.
    Handle(SessionTable& table, Slots::iterator slot) : table_(&table), slot_(slot) {
      ++slot->second.handles;
    }

    SessionTable* table_;
    Slots::iterator slot_;
  };

  struct Page {
    std::vector<v1::Session> sessions;
    bool more = false;
  };

  SessionTable(store::Store& store, Limits limits, AsyncStore::CommitObserver on_commit = nullptr);

  // It fails only for an id that is not allowed. The Session knows whether anything is there.
  absl::StatusOr<Handle> Find(const store::SessionName& name);
  // A session that cannot be loaded is listed too, with the cause as its stop reason.
  async::Task<absl::StatusOr<Page>> List(const store::SessionName& after, size_t most);

  const Limits& limits() const { return limits_; }
  async::Scheduler& scheduler() { return scheduler_; }
  AsyncStore& store() { return store_; }
  MemoryBudget& memory() { return memory_; }
  // The budget for large vectors on their way in or out.
  MemoryBudget& transfers() { return transfers_; }

  bool has_ephemeral_sessions() const { return ephemeral_ > 0; }

  // The calls from here on block.

  // Counts the sessions of all tenants, durable and ephemeral.
  absl::StatusOr<uint64_t> Count();
  // Deletes sessions that are past their ttl, and gives back memory and disk that nothing uses.
  absl::Status Tidy();
  void WaitForSnapshots() { store_.Drain(); }

 private:
  // With `after`, it gives only that tenant's sessions.
  std::vector<Handle> Resident(Residence residence, const store::SessionName* after = nullptr,
                               size_t most = SIZE_MAX);
  async::Task<bool> Evict(size_t target_bytes);

  const Limits limits_;
  async::Scheduler scheduler_;
  AsyncStore store_;
  async::CommandQueue evictions_{scheduler_};
  MemoryBudget memory_;
  MemoryBudget transfers_;
  std::atomic<size_t> ephemeral_ = 0;
  std::mutex mutex_;
  Slots slots_;  // It has the sessions that are in memory or have a handle.
};

}  // namespace gradus::session
