#include "gradus/server/session/workers/stored_round.h"

#include <spdlog/spdlog.h>

namespace gradus::session {

async::Task<absl::Status> StoredRound::Refresh(size_t fewest) {
  const SessionState& state = cache_.state();
  round_.DropIfOutdated(state);
  if (state.policy().ephemeral || (is_current_ && !cache_.store().shared()))
    co_return absl::OkStatus();
  co_await cache_.store().scheduler().io.Enter();
  GRADUS_CO_ASSIGN_OR_RETURN(const auto digests,
                             store().Contributions(state.store_uid(), state.next_step()));
  has_used_store_ = has_used_store_ || !digests.empty();
  if (round_.empty() && digests.size() < fewest) co_return absl::OkStatus();

  std::vector<uint32_t> removed;
  for (const auto& [worker, member] : round_.members()) {
    if (member.is_in_store() && !digests.contains(worker)) removed.push_back(worker);
  }
  for (const uint32_t worker : removed) round_.Leave(worker);
  for (const auto& [worker, digest] : digests) {
    Round::Member* member = round_.Find(worker);
    if (member == nullptr || member->receipt.digest != digest) {
      round_.Leave(worker);
      GRADUS_CO_RETURN_IF_ERROR(co_await Load(worker));
    } else if (!member->is_in_store()) {
      member->durability = Round::Durability::kSeenInStore;
    }
  }
  is_current_ = true;
  co_return absl::OkStatus();
}

async::Task<absl::Status> StoredRound::Load(uint32_t worker) {
  const SessionState& state = cache_.state();
  const uint64_t place = store::ContributionName{state.next_step(), worker}.place();
  co_await cache_.store().scheduler().io.Enter();
  const absl::StatusOr<store::StoredRecord> record =
      store().Read(state.store_uid(), store::RecordKind::kContribution, place);
  absl::StatusOr<format::Decoder> decoder = record.ok() ? absl::UnknownError("") : record.status();
  if (record.ok()) {
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.ReserveForRound(round_.bytes() + record->size));
    co_await cache_.store().scheduler().IoFor(record->size);
    decoder = format::Decoder::Read(record->header, record->payload);
  }
  if (decoder.ok()) {
    auto member = decoder->reader().Read<Round::Member>(decoder->header().contribution());
    member.durability = Round::Durability::kSeenInStore;
    if (round_.Adopt(std::move(member))) co_return absl::OkStatus();
  } else if (!absl::IsDataLoss(decoder.status())) {
    co_return decoder.status();
  } else {
    // It is missing if another server has just closed the round.
    GRADUS_CO_ASSIGN_OR_RETURN(const auto left,
                               store().Contributions(state.store_uid(), state.next_step()));
    if (!left.contains(worker)) co_return absl::OkStatus();
    co_return core::Error(core::kDamaged,
                          "worker {}'s contribution to step {} is damaged: {}. A fork of the "
                          "session has all of its steps, and begins that round again",
                          worker, state.next_step(), core::Message(decoder.status()));
  }
  co_return co_await RemoveFromStore(worker);
}

async::Task<absl::Status> StoredRound::Join(const Contribution& contribution,
                                            const Receipt& receipt) {
  const SessionState& state = cache_.state();
  const Round::Member* earlier = round_.Find(receipt.worker);
  const bool was_in_store = earlier != nullptr && earlier->is_in_store();
  if (earlier == nullptr) {
    // The room for a whole quorum is taken at once, so that two rounds cannot each have half of it.
    // What the others will send to a table is not known.
    const size_t own = Round::BytesOf(contribution.evaluation);
    const size_t workers =
        state.run().spec().row_size > 0 ? 1 : state.policy().workers.value_or(Workers()).quorum();
    GRADUS_CO_RETURN_IF_ERROR(
        co_await cache_.ReserveForRound(std::max(round_.bytes() + own, workers * own)));
  }
  co_await cache_.ComputeIfLarge(contribution.evaluation);
  GRADUS_CO_RETURN_IF_ERROR(round_.Join(state, contribution, receipt, Now()));
  if (was_in_store && !round_.Find(receipt.worker)->is_in_store())
    co_return co_await RemoveFromStore(receipt.worker);
  co_return absl::OkStatus();
}

bool StoredRound::IsKept(uint32_t worker) const {
  return cache_.state().policy().ephemeral ||
         round_.members().at(worker).durability == Round::Durability::kStored;
}

async::Task<absl::Status> StoredRound::Keep(uint32_t worker) {
  const SessionState& state = cache_.state();
  Round::Member& member = *round_.Find(worker);
  co_await cache_.store().scheduler().IoFor(member.evaluation.gradient.bytes().size());
  if (member.is_in_store()) {
    GRADUS_CO_RETURN_IF_ERROR(store().ConfirmEarlierCommits());
  } else {
    format::Encoder encoder;
    encoder.Write(member, format::Choose(encoder.header(),
                                         &format::proto::Header::set_allocated_contribution));
    has_used_store_ = true;
    // Until the store has answered, only it knows what it has.
    const bool was_current = std::exchange(is_current_, false);
    const absl::Status added = store().AddContribution(
        state.store_uid(), cache_.head_checksum(), {state.next_step(), worker},
        member.receipt.digest, ToStore(encoder.Finish()));
    if (absl::IsAlreadyExists(added))
      co_return core::MakeError(store::kHeadMoved, core::Message(added));
    GRADUS_CO_RETURN_IF_ERROR(added);
    is_current_ = was_current;
  }
  member.durability = Round::Durability::kStored;
  co_return absl::OkStatus();
}

async::Task<absl::Status> StoredRound::Leave(uint32_t worker) {
  const bool was_in_store = round_.Find(worker)->is_in_store();
  round_.Leave(worker);
  if (was_in_store) co_return co_await RemoveFromStore(worker);
  co_return absl::OkStatus();
}

async::Task<absl::Status> StoredRound::RemoveFromStore(uint32_t worker) {
  const bool was_current = std::exchange(is_current_, false);
  co_await cache_.store().scheduler().io.Enter();
  const store::ContributionName name{cache_.state().next_step(), worker};
  GRADUS_CO_RETURN_IF_ERROR(store().RemoveContributions(cache_.state().store_uid(), name, name));
  is_current_ = was_current;
  co_return absl::OkStatus();
}

// If this fails, the contributions are only rubbish, which goes with those of a later round.
async::Task<> StoredRound::OnClosed() {
  if (!has_used_store_) co_return;
  co_await cache_.store().scheduler().io.Enter();
  const store::ContributionName last{cache_.state().next_step() - 1, UINT16_MAX};
  has_used_store_ = !store().RemoveContributions(cache_.state().store_uid(), {}, last).ok();
}

void StoredRound::DropIfOutdated() {
  if (cache_.residence() == Residence::kAbsent) return Unload();
  if (!round_.empty()) round_.DropIfOutdated(cache_.state());
  cache_.CountRound(round_.bytes());
}

void StoredRound::Unload() {
  round_.Clear();
  is_current_ = false;
  cache_.CountRound(0);
}

}  // namespace gradus::session
