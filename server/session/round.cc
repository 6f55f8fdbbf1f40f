#include "gradus/server/session/round.h"

#include <fmt/format.h>

namespace gradus::session {

namespace {

// With its part of the work of taking the mean, which copies rows and sums in float64.
size_t BytesOf(const core::Evaluation& evaluation) {
  if (!evaluation.rows) return evaluation.gradient.bytes().size();
  return 4 * sizeof(double) * (evaluation.gradient.size() + evaluation.rows->size());
}

bool Alike(const core::Evaluation& a, const core::Evaluation& b) {
  return a.learning_rate == b.learning_rate && a.group_learning_rates == b.group_learning_rates &&
         a.rows.has_value() == b.rows.has_value();
}

}  // namespace

void Round::Clear() {
  members_.clear();
  memory_.Set(0);
}

void Round::Follow(const Ledger& ledger) {
  if (ledger.next_step() == step_ && ledger.uid() == uid_) return;
  Clear();
  uid_ = ledger.uid();
  step_ = ledger.next_step();
}

absl::Status Round::Join(const Ledger& ledger, const Contribution& contribution,
                         const Receipt& receipt) {
  const core::Evaluation& evaluation = contribution.evaluation;
  // A mean is no larger than its largest part, so what passes here cannot spoil the round.
  GRADUS_RETURN_IF_ERROR(ledger.run().Tell(evaluation).status());
  if (!members_.empty() && !Alike(evaluation, members_.begin()->second.first.evaluation)) {
    // A first worker whose mistake keeps all the others out must be able to take it back.
    if (members_.size() > 1 || !Has(receipt.worker)) {
      return core::Error(core::kBadRequest,
                         "worker {} differs from worker {} in its learning rates or in whether it "
                         "names rows; a round needs them alike",
                         receipt.worker, members_.begin()->first);
    }
    Clear();
  }
  if (Has(receipt.worker)) return absl::OkStatus();
  GRADUS_RETURN_IF_ERROR(memory_.Reserve(Bytes() + BytesOf(evaluation)));
  if (members_.empty()) opened_ = Clock::now();
  members_[receipt.worker] = {{evaluation, contribution.weight.value_or(1)}, receipt};
  return absl::OkStatus();
}

void Round::Leave(uint32_t worker) {
  members_.erase(worker);
  memory_.Set(Bytes());
}

size_t Round::Bytes() const {
  size_t total = 0;
  for (const auto& [rank, member] : members_) total += BytesOf(member.first.evaluation);
  return total;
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
