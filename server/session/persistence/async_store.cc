#include "gradus/server/session/persistence/async_store.h"

#include <vector>

namespace gradus::session {
namespace {

size_t SizeOf(store::Transaction transaction) {
  size_t total = 0;
  for (const store::Revision& revision : transaction) total += revision.record.size();
  return total;
}

}  // namespace

async::Task<absl::Status> AsyncStore::Commit(store::Transaction transaction) {
  const async::Clock::time_point began = async::Clock::now();
  absl::Status status;
  if (shared()) {
    // PostgreSQL groups the commits of its connections by itself.
    co_await scheduler_.IoFor(SizeOf(transaction));
    status = store_.Commit(transaction);
  } else {
    status = co_await CommitInGroup(transaction);
  }
  if (on_commit_ && transaction.front().previous_head) on_commit_(async::Clock::now() - began);
  co_return status;
}

async::Task<absl::Status> AsyncStore::CommitInGroup(store::Transaction transaction) {
  if (store::Store::HasLargePayload(transaction)) co_await scheduler_.IoFor(SizeOf(transaction));
  GRADUS_CO_RETURN_IF_ERROR(store_.Prepare(transaction));
  Waiter self{{}, *this, transaction};
  co_await self;
  if (!self.result) {
    co_await scheduler_.io.Enter();
    LeadGroup(self);
  }
  co_return self.result.value_or(out_of_memory_);
}

bool AsyncStore::Waiter::await_suspend(std::coroutine_handle<> caller) noexcept {
  const std::lock_guard lock(owner.mutex_);
  if (!std::exchange(owner.has_leader_, true)) return false;
  handle = caller;
  owner.waiting_.Push(*this);
  return true;
}

void AsyncStore::LeadGroup(Waiter& leader) noexcept {
  std::unique_lock lock(mutex_);
  async::SuspendedList followers = std::exchange(waiting_, {});
  lock.unlock();

  std::vector<absl::Status> results;
  try {
    std::vector<store::Transaction> transactions{leader.transaction};
    for (async::SuspendedList rest = followers; !rest.empty();)
      transactions.push_back(static_cast<Waiter*>(rest.Pop())->transaction);
    results.resize(transactions.size());
    store_.CommitEach(transactions, results);
  } catch (const std::bad_alloc&) {
    results.clear();
  }

  // The next group starts before this one is woken, so that the disk is not left idle.
  lock.lock();
  async::Suspended* next_leader = waiting_.Pop();
  has_leader_ = next_leader != nullptr;
  lock.unlock();
  if (next_leader != nullptr) scheduler_.io.Resume(*next_leader);

  size_t index = 0;
  const auto next_result = [&] { return results.empty() ? out_of_memory_ : results[index++]; };
  leader.result = next_result();
  while (auto* follower = static_cast<Waiter*>(followers.Pop())) {
    follower->result = next_result();
    scheduler_.dispatch.Resume(*follower);
  }
}

// Beyond what it keeps, a session has up to a snapshot and the log after that.
uint64_t AsyncStore::RoomForPast(size_t footprint) const {
  const size_t taken = past_memory_.used() + 2 * footprint;
  return past_memory_.limit() - std::min(taken, past_memory_.limit());
}

async::Task<> AsyncStore::RunSnapshot(size_t bytes, std::function<void()> write_snapshot) {
  auto held = std::make_unique<MemoryBudget::Share>(snapshot_memory_);
  if (held->TryReserve(bytes)) {
    background_.Spawn(RunInBackground(std::move(held), std::move(write_snapshot)));
  } else {
    co_await scheduler_.IoFor(bytes);
    std::exchange(write_snapshot, nullptr)();
  }
}

async::Task<> AsyncStore::RunInBackground(
    [[maybe_unused]] std::unique_ptr<MemoryBudget::Share> held, std::function<void()> job) {
  co_await scheduler_.background.Enter();
  if (!stopping_) job();
}

}  // namespace gradus::session
