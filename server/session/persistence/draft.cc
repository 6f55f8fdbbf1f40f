#include "gradus/server/session/persistence/draft.h"

namespace gradus::session {

absl::Status Draft::Create(SessionState state, const std::string& request_id,
                           const PastWriter* past) {
  const bool ephemeral = state.policy().ephemeral;
  if (ephemeral && cache_->store().shared()) {
    return core::Error(
        core::kBadSetting,
        "ephemeral sessions are refused on PostgreSQL: other replicas could not serve them");
  }
  time_ = Now();
  expires_ = ExpiryAfter(state.policy(), time_);
  state.SetIdentity(cache_->name_.id, past != nullptr ? past->uid() : NewUid(), request_id, time_);
  if (past != nullptr) state.GoOnFrom(past->past(), {past->revision(), past->revision() + 1}, 0);
  store::Revision snapshot;
  if (!ephemeral || past != nullptr) snapshot = log_.Start(cache_->name_, state, expires_);
  snapshot.claims_staged = past != nullptr;
  BeginWith(std::move(state), std::move(snapshot), past != nullptr ? past->in_memory() : nullptr);
  return absl::OkStatus();
}

void Draft::Rewind(SessionState state, std::string uid) {
  const auto& [now, log, in_memory] = loaded();
  time_ = cache_->last_used();
  expires_ = ExpiryAfter(state.policy(), time_);
  state.SetUid(std::move(uid), time_);
  state.GoOnFrom(now.past(), {state.revision(), now.revision() + 1}, log.snapshot_bytes());
  log_ = log;
  store::Revision snapshot;
  if (cache_->is_logged()) snapshot = log_.Branch(cache_->name_, state, expires_);
  BeginWith(std::move(state), std::move(snapshot), in_memory);
}

void Draft::BeginWith(SessionState state, store::Revision snapshot,
                      std::shared_ptr<MemoryRecords> in_memory) {
  if (in_memory) {
    in_memory->Add(store::RecordKind::kSnapshot, state.revision(), std::move(snapshot.record));
  } else if (!state.policy().ephemeral) {
    revisions_.push_back(std::move(snapshot));
  }
  copy_ = std::make_unique<SessionCache::Loaded>(
      SessionCache::Loaded{std::move(state), log_, std::move(in_memory)});
}

void Draft::Add(Pending&& pending) {
  auto& [state, log, in_memory] = loaded();
  const auto* update = std::get_if<PendingUpdate>(&pending);
  time_ = cache_->last_used();
  expires_ = ExpiryAfter(update != nullptr ? update->policy : state.policy(), time_);
  log_ = log;
  if (state.policy().ephemeral) {
    KeepInMemory(pending);
  } else {
    revisions_.push_back(log_.Append(cache_->name_, state, pending, time_, expires_, past_));
  }
  // This comes last, since a snapshot in memory may just have taken a share in the state's tables.
  state.Reserve(pending);
  pending_ = std::move(pending);
}

// An ephemeral session begins a log when there is room for one. While the budget is overdrawn, each
// change drops a quarter of its past.
void Draft::KeepInMemory(const Pending& pending) {
  const auto& [state, log, in_memory] = loaded();
  in_memory_ = nullptr;
  past_ = {};
  if (state.KeepBytesAfter(pending) == 0) return;
  MemoryBudget& budget = cache_->store().past_memory();
  uint64_t room = UINT64_MAX;
  if (!in_memory) room = cache_->store().RoomForPast(state.footprint());
  if (in_memory && budget.used() > budget.limit()) room = state.past().size() / 4 * 3;
  if (room == 0) return;
  in_memory_ = in_memory ? in_memory : std::make_shared<MemoryRecords>(budget);
  if (!in_memory) {
    in_memory_->Add(store::RecordKind::kSnapshot, state.revision(),
                    log_.Start(cache_->name_, state, expires_).record);
  }
  store::Record entry =
      log_.Append(cache_->name_, state, pending, time_, expires_, past_, room).record;
  in_memory_->Add(store::RecordKind::kEntry, state.revision() + 1, std::move(entry));
}

void Draft::Fold() {
  if (!pending_) return;
  if (!copy_) {
    copy_ = std::make_unique<SessionCache::Loaded>(*cache_->loaded_);
    copy_->state.Reserve(*pending_);
  }
  ApplyPending();
}

void Draft::ApplyPending() noexcept {
  if (!pending_) return;
  loaded().state.Apply(*std::move(pending_), time_, std::move(past_));
  loaded().in_memory = std::move(in_memory_);
  loaded().log = std::move(log_);
  pending_.reset();
}

void Draft::ApplyToCache() noexcept {
  ApplyPending();
  cache_->Replace(copy_ ? std::move(copy_) : std::move(cache_->loaded_));
  cache_->is_confirmed_ = true;
  cache_->last_used_ = time_;
  cache_->expires_ = expires_;
}

async::Task<absl::Status> Commit(std::span<Draft> drafts) {
  std::vector<store::Revision> revisions;
  for (Draft& draft : drafts) {
    if (draft.revisions_.empty()) continue;
    draft.MarkCommitUnknown();
    std::ranges::move(draft.revisions_, std::back_inserter(revisions));
  }
  if (!revisions.empty()) {
    GRADUS_CO_RETURN_IF_ERROR(co_await drafts[0].cache_->store().Commit(revisions));
    revisions.clear();
  }
  for (Draft& draft : drafts) draft.ApplyToCache();
  co_return absl::OkStatus();
}

}  // namespace gradus::session
