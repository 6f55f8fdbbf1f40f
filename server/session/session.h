#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "gradus/server/session/journal.h"
#include "gradus/server/session/ledger.h"
#include "gradus/server/session/memory_budget.h"

namespace gradus::session {

inline constexpr core::Reason kOtherSession{absl::StatusCode::kFailedPrecondition, "OTHER_SESSION"};

struct StepResult {
  core::Query next;  // Means nothing once the session has stopped.
  core::Progress progress;
  bool replayed = false;
};

// Gives new settings from those in force.
using Edit = absl::FunctionRef<absl::StatusOr<Settings>(const Settings&)>;

// The place of one id, whether or not a session exists there now. Its lock puts all calls on that
// id in order, and holds up no others. A durable session loads on first use.
//
// Wherever a call takes a `uid`, an empty one matches any session.
class Session {
 public:
  Session(std::string id, store::Store& store, MemoryBudget& budget)
      : id_(std::move(id)), store_(store), journal_(store), memory_(budget) {}

  // If the id is free, reserves `bytes` and keeps the ledger that `make` gives. If it is taken,
  // shows the ledger there to `accept`, which may refuse.
  absl::Status Create(const std::string& request_id, size_t bytes,
                      absl::FunctionRef<absl::StatusOr<Ledger>()> make,
                      absl::FunctionRef<absl::Status(const Ledger&)> accept);

  absl::StatusOr<StepResult> Step(std::string_view uid, uint64_t step, core::Evaluation evaluation);
  absl::StatusOr<Info> Update(std::string_view uid, Edit edit);
  absl::Status Delete(const std::string& uid);

  // What `read` makes of the ledger, under the lock. Copies of vectors may safely outlive it.
  template <class Read, class Result = std::invoke_result_t<Read, const Ledger&>>
  absl::StatusOr<Result> View(std::string_view uid, Read read) {
    const std::lock_guard lock(mutex_);
    GRADUS_RETURN_IF_ERROR(Open(uid));
    return read(*ledger_);
  }

  // Returns when the revision is no longer `revision`, or after `patience`.
  void AwaitChange(uint64_t revision, std::chrono::milliseconds patience);

  // For the table's housekeeping. None of these counts as use.
  enum class Residence : uint8_t { kAbsent, kDurable, kEphemeral };
  Residence residence() const { return residence_; }
  Micros last_used() const { return last_used_; }
  std::optional<Info> DescribeIfEphemeral();
  void DeleteIfExpired(Micros now);
  void UnloadIfIdle();
  void Snapshot();

 private:
  // All of these need `mutex_` held.
  absl::Status Load(std::string_view uid);
  absl::Status Open(std::string_view uid);  // Load, and put off the expiry.
  absl::Status Commit(Pending pending);
  absl::Status Remove();
  void Hold(std::optional<Ledger> ledger);

  const std::string id_;
  store::Store& store_;
  std::atomic<Residence> residence_ = Residence::kAbsent;
  std::atomic<Micros> last_used_ = 0;
  std::atomic<bool> growing_ = false;  // Asking for memory, with `mutex_` held.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Ledger> ledger_;
  std::optional<Micros> expires_;
  Journal journal_;
  MemoryBudget::Share memory_;
};

}  // namespace gradus::session
