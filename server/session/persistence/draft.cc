#include "gradus/server/session/persistence/draft.h"

namespace gradus::session {

absl::Status Draft::Create(SessionState state, const std::string& request_id) {
  const bool ephemeral = state.policy().ephemeral;
  if (ephemeral && cache_->store().shared()) {
    return core::Error(
        core::kBadSetting,
        "ephemeral sessions are refused on PostgreSQL: other replicas could not serve them");
  }
  time_ = Now();
  expires_ = ExpiryAfter(state.policy(), time_);
  state.SetIdentity(cache_->name_.id, NewUid(), request_id, time_);
  if (!ephemeral) revisions_.push_back(log_.Start(cache_->name_, state, expires_));
  copy_ = std::make_unique<SessionCache::Loaded>(SessionCache::Loaded{std::move(state), log_});
  return absl::OkStatus();
}

void Draft::Add(Pending&& pending) {
  auto& [state, log] = loaded();
  const auto* update = std::get_if<PendingUpdate>(&pending);
  time_ = cache_->last_used();
  expires_ = ExpiryAfter(update != nullptr ? update->policy : state.policy(), time_);
  state.Reserve(pending);
  log_ = log;
  if (!state.policy().ephemeral)
    revisions_.push_back(log_.Append(cache_->name_, state, pending, time_, expires_));
  pending_ = std::move(pending);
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
  loaded().state.Apply(*std::move(pending_), time_);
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
