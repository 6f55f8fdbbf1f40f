#pragma once

#include <absl/functional/function_ref.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "gradus/server/session/replica.h"
#include "gradus/server/session/round.h"

namespace gradus::session {

struct StepResult {
  core::Query next;  // Means nothing once the session has stopped.
  core::Progress progress;
  bool replayed = false;
};

// Gives new settings from those in force.
using Edit = absl::FunctionRef<absl::StatusOr<Settings>(const Settings&)>;

template <class T>
struct OrStatus {
  using Type = absl::StatusOr<T>;
};
template <class T>
struct OrStatus<absl::StatusOr<T>> : OrStatus<T> {};

// The place of one name, whether or not a session exists there now. Its lock puts all calls on that
// name in order, and holds up no others.
//
// Wherever a call takes a `uid`, an empty one matches any session.
class Session {
 public:
  struct BatchItem {
    Session* session;
    std::string uid;
    Contribution contribution;
  };

  Session(store::SessionName name, store::Store& store, MemoryBudget& budget)
      : replica_(std::move(name), store, budget), round_(budget) {}

  // If the id is free, reserves `bytes` and keeps the ledger that `make` gives. If it is taken,
  // shows the ledger there to `accept`, which may refuse.
  absl::Status Create(const std::string& request_id, size_t bytes,
                      absl::FunctionRef<absl::StatusOr<Ledger>()> make,
                      absl::FunctionRef<absl::Status(const Ledger&)> accept);

  // In a session with rounds this waits for the other workers, until `cancelled` says not to.
  absl::StatusOr<StepResult> Step(
      std::string_view uid, Contribution contribution,
      absl::FunctionRef<bool()> cancelled = [] { return false; });

  // Steps of sessions without rounds, in order and in one commit.
  static std::vector<absl::StatusOr<StepResult>> StepAll(std::span<BatchItem> items);

  absl::StatusOr<Info> Update(std::string_view uid, Edit edit);
  absl::Status Delete(const std::string& uid);

  // What `read` makes of the ledger, under the lock. It may refuse. Copies of vectors may safely
  // outlive the lock.
  template <class Read>
  typename OrStatus<std::invoke_result_t<Read, const Ledger&>>::Type View(std::string_view uid,
                                                                          Read read) {
    const Lock lock(mutex_);
    GRADUS_RETURN_IF_ERROR(replica_.Open(uid));
    return read(replica_.ledger());
  }

  // Returns when the revision is no longer `revision`, or after a fraction of a second.
  void AwaitChange(uint64_t revision);

  // For the table's housekeeping. None of these counts as use.
  Residence residence() const { return replica_.residence(); }
  Micros last_used() const { return replica_.last_used(); }
  std::optional<Info> DescribeIfEphemeral();
  void DeleteIfExpired(Micros now);
  void UnloadIfIdle();
  void Snapshot();

 private:
  // A call that needs memory makes room by unloading idle sessions, while it holds locks of its
  // own. Trying one of those must simply fail.
  class Mutex {
   public:
    void lock() {
      inner_.lock();
      holder_ = std::this_thread::get_id();
    }
    bool try_lock() {
      if (holder_ == std::this_thread::get_id() || !inner_.try_lock()) return false;
      holder_ = std::this_thread::get_id();
      return true;
    }
    void unlock() {
      holder_ = std::thread::id();
      inner_.unlock();
    }

   private:
    std::mutex inner_;
    std::atomic<std::thread::id> holder_;
  };
  using Lock = std::unique_lock<Mutex>;

  // A waiter is not told when its client leaves or another server acts, so it looks this often.
  static constexpr std::chrono::milliseconds kBetweenLooks{200};

  // These need the lock held, and the replica open.
  absl::StatusOr<StepResult> TryStep(Contribution& contribution, std::vector<store::Commit>* batch);
  absl::StatusOr<StepResult> AwaitRound(Lock& lock, Contribution& contribution,
                                        absl::FunctionRef<bool()> cancelled);
  absl::Status Commit(Pending pending);
  StepResult ResultFor(const Contribution& contribution, bool replayed) const;

  Mutex mutex_;
  std::condition_variable_any changed_;
  Replica replica_;
  Round round_;
};

}  // namespace gradus::session
