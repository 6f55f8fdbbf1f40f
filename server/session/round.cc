#include "gradus/server/session/round.h"

#include <fmt/format.h>

namespace gradus::session {

void Round::Follow(const Ledger& ledger) {
  if (ledger.uid() == uid_ && ledger.next_step() == step_) return;
  members_.clear();
  uid_ = ledger.uid();
  step_ = ledger.next_step();
}

absl::Status Round::Join(const Ledger& ledger, const Contribution& contribution,
                         const Receipt& receipt) {
  if (Has(receipt.worker)) return absl::OkStatus();
  const core::Evaluation& evaluation = contribution.evaluation;
  // A mean is no larger than its largest part, so what passes here cannot spoil the round.
  GRADUS_RETURN_IF_ERROR(ledger.run().Tell(evaluation).status());
  if (members_.empty()) {
    opened_ = Clock::now();
  } else if (const core::Evaluation& other = members_.begin()->second.first.evaluation;
             other.learning_rate != evaluation.learning_rate ||
             other.group_learning_rates != evaluation.group_learning_rates ||
             other.rows.has_value() != evaluation.rows.has_value()) {
    return core::Error(core::kBadRequest,
                       "worker {} differs from worker {} in its learning rates or in whether it "
                       "names rows; a round needs them alike",
                       receipt.worker, members_.begin()->first);
  }
  members_[receipt.worker] = {{evaluation, contribution.weight.value_or(1)}, receipt};
  return absl::OkStatus();
}

bool Round::Ready(const Workers& workers) const {
  return members_.size() == workers.count ||
         (members_.size() >= workers.quorum && Clock::now() >= Deadline(workers));
}

absl::Status Round::NameTheMissing(const Workers& workers) const {
  constexpr size_t kMostNamed = 100;
  std::vector<uint32_t> missing;
  for (uint32_t rank = 0; rank < workers.count && missing.size() < kMostNamed; ++rank) {
    if (!Has(rank)) missing.push_back(rank);
  }
  return core::Error(kNoQuorum,
                     "step {} has {} of the {} contributions that it needs. They are kept: send "
                     "the step again to go on waiting. Missing workers: {}{}",
                     step_, members_.size(), workers.quorum, fmt::join(missing, ", "),
                     missing.size() == kMostNamed ? ", ..." : "");
}

absl::StatusOr<PendingStep> Round::Prepare(const Ledger& ledger) const {
  std::vector<core::WeightedEvaluation> parts;
  std::vector<Receipt> receipts;
  for (const auto& [rank, member] : members_) {
    parts.push_back(member.first);
    receipts.push_back(member.second);
  }
  return ledger.PrepareStep(core::Mean(parts), std::move(receipts));
}

}  // namespace gradus::session
