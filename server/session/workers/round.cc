#include "gradus/server/session/workers/round.h"

namespace gradus::session {
namespace {

bool CanBeAveraged(const core::Evaluation& a, const core::Evaluation& b) {
  return a.learning_rate == b.learning_rate && a.group_learning_rates == b.group_learning_rates &&
         a.rows.has_value() == b.rows.has_value();
}

}  // namespace

void Round::DropIfOutdated(const SessionState& state) {
  if (state.next_step() == step_ && state.uid() == uid_) return;
  Clear();
  uid_ = state.uid();
  step_ = state.next_step();
}

absl::Status Round::Join(const SessionState& state, const Contribution& contribution,
                         const Receipt& receipt, Timestamp now) {
  const core::Evaluation& evaluation = contribution.evaluation;
  // A mean is no larger than its largest part, so what passes here cannot spoil the round.
  GRADUS_RETURN_IF_ERROR(state.run().Tell(evaluation).status());
  if (!empty() && !CanBeAveraged(evaluation, members_.begin()->second.evaluation)) {
    // If the only worker so far sends other settings, they replace its first ones. Otherwise a
    // mistake in those would keep all the other workers out.
    if (members_.size() > 1 || !Has(receipt.worker)) {
      return core::Error(core::kBadRequest,
                         "worker {} differs from worker {} in its learning rates or in whether it "
                         "names rows; a round needs them alike",
                         receipt.worker, members_.begin()->first);
    }
    Clear();
  }
  if (empty()) opened_ = now;
  members_.try_emplace(receipt.worker,
                       Member{evaluation, contribution.weight.value_or(1), receipt, now});
  return absl::OkStatus();
}

bool Round::Adopt(Member member) {
  if (!empty() && !CanBeAveraged(member.evaluation, members_.begin()->second.evaluation)) {
    const auto is_earlier = [&](const auto& other) {
      return other.second.is_in_store() && std::pair(other.second.time, other.first) <
                                               std::pair(member.time, member.receipt.worker);
    };
    if (std::ranges::any_of(members_, is_earlier)) return false;
    Clear();
  }
  opened_ = empty() ? member.time : std::min(opened_, member.time);
  members_.insert_or_assign(member.receipt.worker, std::move(member));
  return true;
}

Round::Member* Round::Find(uint32_t worker) {
  const auto found = members_.find(worker);
  return found != members_.end() ? &found->second : nullptr;
}

// Taking the mean of rows copies them, and sums them in float64.
size_t Round::BytesOf(const core::Evaluation& evaluation) {
  if (!evaluation.rows) return evaluation.gradient.bytes().size();
  return 4 * sizeof(double) * (evaluation.gradient.size() + evaluation.rows->size());
}

size_t Round::bytes() const {
  size_t total = 0;
  for (const auto& [rank, member] : members_) total += BytesOf(member.evaluation);
  return total;
}

bool Round::IsComplete(const Workers& workers, Timestamp now) const {
  return members_.size() == workers.count ||
         (members_.size() >= workers.quorum() && now >= opened_ + workers.timeout().count());
}

Timestamp Round::DeadlineFor(const Workers& workers, Timestamp arrival) const {
  return (arrival < opened_ + workers.timeout().count() ? opened_ : arrival) +
         workers.timeout().count();
}

absl::Status Round::NoQuorum(const Workers& workers) const {
  constexpr size_t kMostNamed = 100;
  std::vector<uint32_t> missing;
  for (uint32_t rank = 0; rank < workers.count && missing.size() < kMostNamed; ++rank) {
    if (!Has(rank)) missing.push_back(rank);
  }
  return core::Error(kNoQuorum,
                     "step {} has {} of the {} contributions that it needs. They are kept: send "
                     "the step again to go on waiting. Missing workers: {}{}",
                     step_, members_.size(), workers.quorum(), fmt::join(missing, ", "),
                     missing.size() == kMostNamed ? ", ..." : "");
}

absl::StatusOr<PendingStep> Round::PrepareStep(const SessionState& state) const {
  std::vector<core::WeightedEvaluation> parts;
  std::vector<Receipt> receipts;
  for (const auto& [rank, member] : members_) {
    parts.push_back({member.evaluation, member.weight});
    receipts.push_back(member.receipt);
  }
  return state.PrepareStep(core::Mean(parts), std::move(receipts));
}

}  // namespace gradus::session
