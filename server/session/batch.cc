#include "gradus/server/session/batch.h"

#include <algorithm>

namespace gradus::session {
namespace {

// A second step of one session is computed from a copy, and a sparse step on a copy must copy the
// whole table. Past this size, a commit between the two steps is quicker.
bool IsCostlyToCopy(const SessionState& state) {
  constexpr size_t kLargestCopiedTable = size_t{4} << 20;
  return state.run().spec().row_size > 0 && state.run().peak_bytes() > kLargestCopiedTable;
}

}  // namespace

async::Task<Batch::Results> Batch::Run(std::span<Item> items) {
  // Every batch takes its turns in this order, so none can deadlock.
  std::vector<Session*> sessions;
  sessions.reserve(items.size());
  for (const Item& item : items) sessions.push_back(item.session);
  std::ranges::sort(sessions);
  sessions.erase(std::unique(sessions.begin(), sessions.end()), sessions.end());
  std::vector<Session::Turn> turns;
  turns.reserve(sessions.size());
  for (Session* session : sessions) {
    Session::Turn turn = co_await session->queue_.Enter();
    turns.push_back(std::move(turn));
  }

  Batch batch(items);
  for (size_t i = 0; i < items.size(); ++i) {
    absl::Status status = co_await batch.Prepare(i);
    if (!status.ok()) batch.results_[i] = std::move(status);
  }
  co_await batch.CommitMembers();
  co_return std::move(batch.results_);
}

async::Task<absl::Status> Batch::Prepare(size_t index) {
  auto& [session, uid, contribution] = items_[index];
  SessionCache& cache = session->cache_;
  if (places_.contains(session) && IsCostlyToCopy(cache.state())) {
    co_await CommitMembers();
  }
  const auto place = places_.find(session);
  Member* member = place != places_.end() ? &members_[place->second] : nullptr;
  // The memory may be that of the batch's own sessions, which waiting would not free.
  const absl::Status opened =
      co_await cache.Open(uid, /*skip_head_check=*/member != nullptr, /*may_wait=*/false);
  if (core::HasReason(opened, kBusy) && opened_bytes_ > cache.memory_limit() / 2)
    co_return core::Error(core::kOverLimit,
                          "the sessions of this batch do not fit in --memory together");
  GRADUS_CO_RETURN_IF_ERROR(opened);
  if (member == nullptr) opened_bytes_ += cache.state().footprint();
  // An ephemeral step has nothing to store, so it need not wait for the others.
  if (cache.state().policy().ephemeral) {
    results_[index] = co_await session->StepAlone(contribution);
    co_return absl::OkStatus();
  }

  co_await cache.ComputeIfLarge(contribution.evaluation);
  Draft first(cache);
  if (member != nullptr) {
    member->items.push_back(index);
    member->draft.Fold();
    Answer(*member, member->draft.base());
  }
  Draft& draft = member != nullptr ? member->draft : first;
  GRADUS_CO_ASSIGN_OR_RETURN(const bool is_new, Session::PrepareStep(contribution, draft));
  if (!is_new) {
    GRADUS_CO_RETURN_IF_ERROR(co_await cache.ConfirmDurable());
    results_[index] = Session::ResultFor(draft.base(), contribution, /*replayed=*/true);
  } else if (member != nullptr) {
    member->unanswered = index;
  } else {
    places_[session] = members_.size();
    members_.push_back({session, std::move(first), {index}, index});
  }
  co_return absl::OkStatus();
}

void Batch::Answer(Member& member, const SessionState& state) {
  if (const std::optional<size_t> index = std::exchange(member.unanswered, std::nullopt))
    results_[*index] = Session::ResultFor(state, items_[*index].contribution, /*replayed=*/false);
}

async::Task<> Batch::CommitMembers() {
  std::vector<Draft> drafts;
  drafts.reserve(members_.size());
  for (Member& member : members_) drafts.push_back(std::move(member.draft));
  const absl::Status stored = co_await Commit(drafts);
  for (Member& member : members_) {
    if (stored.ok()) {
      member.session->OnChanged();
      Answer(member, member.session->cache_.state());
    } else {
      for (const size_t index : member.items) results_[index] = stored;
    }
  }
  if (stored.ok()) {
    for (const Member& member : members_) co_await member.session->cache_.SnapshotIfDue();
  }
  members_.clear();
  places_.clear();
}

}  // namespace gradus::session
