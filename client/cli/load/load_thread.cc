#include "gradus/client/cli/load/load_thread.h"

#include <thread>

namespace gradus::cli {

template <class Scalar>
void LoadThread<Scalar>::Run(const LoadPlan& plan, Timeline& timeline, double phase) {
  using Seconds = std::chrono::duration<double>;
  for (LoadSession<Scalar>& load_session : sessions) queue_.push_back(&load_session);
  const double steps_per_call = plan.mode == LoadPlan::Mode::kBatch
                                    ? std::min<double>(plan.batch_size, std::ssize(sessions))
                                    : 1;
  const double my_rate =
      plan.rate.value_or(0) * static_cast<double>(sessions.size()) / plan.sessions;

  for (double call = phase; !queue_.empty(); ++call) {
    // An open loop's latency runs from when the call was due, so a stall counts against every call
    // that it delays and not just the first.
    const Clock::time_point due =
        plan.rate ? timeline.warmup_start + std::chrono::duration_cast<Clock::duration>(Seconds(
                                                std::min(call * steps_per_call / my_rate, 1e9)))
                  : Clock::now();
    while (Clock::now() < std::min(due, timeline.end) && !timeline.interrupted) {
      std::this_thread::sleep_until(std::min(due, Clock::now() + std::chrono::milliseconds(100)));
    }
    const bool over = Clock::now() >= timeline.end || timeline.interrupted;
    if (over && due < timeline.end && !timeline.interrupted && worker.value_or(0) == 0)
      stats.unsent = static_cast<uint64_t>(Seconds(timeline.end - due).count() * my_rate);
    if (!worker && over) return;
    if (worker && queue_[0]->session().step() > *last_step) return;
    if (worker == 0 && over) *last_step = queue_[0]->session().step();

    Clock::time_point sent;
    Clock::time_point answered;
    const uint64_t steps = SendCall(plan, sent, answered) * (worker.value_or(0) == 0 ? 1 : 0);
    timeline.steps += steps;
    if (answered >= timeline.measure_start && !over)
      stats.AddCall(1e6 * Seconds(answered - (plan.rate ? due : sent)).count(), steps);
  }
}

template <class Scalar>
uint64_t LoadThread<Scalar>::SendCall(const LoadPlan& plan, Clock::time_point& sent,
                                      Clock::time_point& answered) {
  const bool batch = plan.mode == LoadPlan::Mode::kBatch;
  std::vector<typename LoadSession<Scalar>::Answer> answers(
      batch ? std::min<size_t>(plan.batch_size, queue_.size()) : 1);
  for (size_t i = 0; i < answers.size(); ++i) answers[i] = queue_[i]->Evaluate();

  sent = Clock::now();
  absl::StatusOr<std::vector<absl::Status>> statuses;
  if (batch) {
    statuses = BasicSession<Scalar>::TellAll(answers);
  } else {
    const auto& [session, gradient, report] = answers[0];
    statuses = std::vector{
        session->Tell(Eigen::VectorX<Scalar>::Map(gradient.data(), std::ssize(gradient)), report)};
  }
  answered = Clock::now();

  uint64_t succeeded = 0;
  for (size_t i = 0; i < answers.size(); ++i) {
    LoadSession<Scalar>* load_session = queue_.front();
    queue_.pop_front();
    absl::Status status = statuses.ok() ? (*statuses)[i] : statuses.status();
    if (status.ok()) status = load_session->CheckReply(answers[i]);
    if (status.ok()) {
      ++succeeded;
      queue_.push_back(load_session);
    } else {
      RecordError(status);
    }
  }
  return succeeded;
}

template <class Scalar>
void LoadThread<Scalar>::RecordError(const absl::Status& status) {
  const bool wrong = core::ReasonName(status) == kWrongAnswer.name;
  ++stats.errors[wrong ? kWrongAnswer.name : absl::StatusCodeToString(status.code())];
  if (stats.first_error.empty()) stats.first_error = core::Message(status);
}

template class LoadThread<double>;
template class LoadThread<float>;
template class LoadThread<Eigen::bfloat16>;
template class LoadThread<Eigen::half>;

}  // namespace gradus::cli
