#include "gradus/server/session/state/retry_window.h"

#include <absl/strings/cord.h>

#include <algorithm>

#include "gradus/core/base/digest.h"

namespace gradus::session {
namespace {

constexpr const char* kExpectedStepPayload = "gradus-expected-step";

absl::Status OutOfOrder(core::Reason reason, uint64_t applied, const std::string& fault) {
  absl::Status refusal = core::Error(reason, "{}; the session expects step {}", fault, applied + 1);
  // The text goes through a view, because Clang 18 and later cannot link GCC's constructor from a
  // string.
  refusal.SetPayload(kExpectedStepPayload,
                     absl::Cord(absl::string_view(std::to_string(applied + 1))));
  return refusal;
}

absl::Status CheckAsked(uint64_t applied, uint64_t step) {
  if (step == 0)
    return core::Error(core::kBadRequest, "step is unset; echo the query's step, which is {}",
                       applied + 1);
  if (step - 1 > applied)
    return OutOfOrder(kWrongStep, applied, fmt::format("step {} has not been asked for", step));
  return absl::OkStatus();
}

void ReserveMore(std::vector<Receipt>& receipts, size_t count) {
  if (receipts.size() + count > receipts.capacity())
    receipts.reserve(receipts.size() + std::max(count, receipts.size() / 2));
}

}  // namespace

std::optional<uint64_t> ExpectedStep(const absl::Status& status) {
  const auto payload = status.GetPayload(kExpectedStepPayload);
  return payload ? std::optional(std::stoull(std::string(*payload))) : std::nullopt;
}

uint64_t DigestOfInputs(const core::Evaluation& evaluation, double weight) {
  std::string text;
  const auto add = [&](const auto& number) { text += core::BytesOf(number); };
  const auto add_optional = [&](const std::optional<double>& number) {
    add(number.has_value());
    if (number) add(*number);
  };
  const auto add_list = [&](const auto& numbers) {
    add(uint64_t{numbers.size()});
    std::ranges::for_each(numbers, add);
  };
  add(evaluation.gradient.type());
  add(uint64_t{evaluation.gradient.size()});
  add_optional(evaluation.value);
  add(evaluation.failed);
  add_optional(evaluation.learning_rate);
  add_list(evaluation.group_learning_rates);
  add(evaluation.rows.has_value());
  if (evaluation.rows) add_list(*evaluation.rows);
  add(weight);
  const uint64_t digest = core::Digest(text);
  return evaluation.gradient.empty() ? digest : core::Digest(evaluation.gradient.bytes(), digest);
}

const Receipt* RetryWindow::Find(const Receipt& offered) const {
  const auto same = [&](const Receipt& kept) {
    return kept.worker == offered.worker && kept.number == offered.number;
  };
  const auto latest = std::ranges::find_if(latest_, same);
  if (latest != latest_.end()) return &*latest;
  const auto recent = std::ranges::find_if(recent_, same);
  return recent != recent_.end() ? &*recent : nullptr;
}

absl::StatusOr<bool> RetryWindow::IsRetry(uint64_t applied, const Receipt& offered) const {
  const uint64_t step = offered.number;
  GRADUS_RETURN_IF_ERROR(CheckAsked(applied, step));
  if (step > applied) return false;
  const Receipt* kept = Find(offered);
  if (kept != nullptr && kept->digest == offered.digest) return true;
  std::string_view fault = "was already applied, with other inputs";
  if (kept == nullptr)
    fault = applied - step < kSteps ? "was applied without this sender, or withdrawn"
                                    : "is too old to be a retry";
  return OutOfOrder(kWrongStep, applied, fmt::format("step {} {}", step, fault));
}

absl::StatusOr<bool> RetryWindow::IsRetry(uint64_t applied, const Receipt& offered, uint64_t step,
                                          std::optional<uint64_t> max_staleness) const {
  const uint64_t next = NextSequence(offered.worker);
  if (offered.number == 0) {
    return core::Error(core::kBadRequest, "sequence is unset; worker {} is at sequence {}",
                       offered.worker, next);
  }
  if (offered.number != next) {
    if (const Receipt* kept = Find(offered); kept != nullptr && kept->digest == offered.digest)
      return true;
    return OutOfOrder(
        kWrongSequence, applied,
        fmt::format("sequence {} is neither a retry nor the next of worker {}, which is {}",
                    offered.number, offered.worker, next));
  }
  GRADUS_RETURN_IF_ERROR(CheckAsked(applied, step));
  const uint64_t staleness = applied + 1 - step;
  if (staleness <= max_staleness.value_or(staleness)) return false;
  return OutOfOrder(
      kTooStale, applied,
      fmt::format("the gradient for step {} is {} steps stale, and max_staleness is {}", step,
                  staleness, max_staleness.value_or(0)));
}

uint64_t RetryWindow::NextSequence(uint32_t worker) const {
  const auto latest = std::ranges::find(latest_, worker, &Receipt::worker);
  return latest != latest_.end() ? latest->number + 1 : 1;
}

void RetryWindow::Reserve(size_t count, bool asynchronous) {
  ReserveMore(recent_, count);
  if (asynchronous) ReserveMore(latest_, count);
}

void RetryWindow::Add(const Receipt& receipt, bool asynchronous) noexcept {
  recent_.erase(recent_.begin(), std::ranges::find_if(recent_, [&](const Receipt& kept) {
                  return receipt.step - kept.step < kSteps;
                }));
  recent_.push_back(receipt);
  if (!asynchronous) return;
  std::erase_if(latest_, [&](const Receipt& kept) { return kept.worker == receipt.worker; });
  latest_.push_back(receipt);
}

}  // namespace gradus::session
