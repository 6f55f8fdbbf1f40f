#include "gradus/client/cli/load/lane.h"

#include <thread>

namespace gradus::cli {

template <class Scalar>
void Lane<Scalar>::Run(const LoadPlan& plan, Course& course, double phase) {
  using Seconds = std::chrono::duration<double>;
  for (Subject<Scalar>& subject : subjects) turns_.push_back(&subject);
  const double steps_per_call = plan.mode == LoadPlan::Mode::kBatch
                                    ? std::min<double>(plan.batch_size, std::ssize(subjects))
                                    : 1;
  const double my_rate =
      plan.rate.value_or(0) * static_cast<double>(subjects.size()) / plan.sessions;

  for (double call = phase; !turns_.empty(); ++call) {
    // An open loop's latency runs from when the call was due, so a stall counts against every call
    // that it delays and not just the first.
    const Clock::time_point due =
        plan.rate ? course.warm_from + std::chrono::duration_cast<Clock::duration>(
                                           Seconds(std::min(call * steps_per_call / my_rate, 1e9)))
                  : Clock::now();
    while (Clock::now() < std::min(due, course.end) && !course.interrupted) {
      std::this_thread::sleep_until(std::min(due, Clock::now() + std::chrono::milliseconds(100)));
    }
    const bool over = Clock::now() >= course.end || course.interrupted;
    if (over && due < course.end && !course.interrupted && worker.value_or(0) == 0)
      tally.unsent = static_cast<uint64_t>(Seconds(course.end - due).count() * my_rate);
    if (!worker && over) return;
    if (worker && turns_[0]->session().step() > *last_step) return;
    if (worker == 0 && over) *last_step = turns_[0]->session().step();

    Clock::time_point sent;
    Clock::time_point answered;
    const uint64_t steps = Call(plan, sent, answered) * (worker.value_or(0) == 0 ? 1 : 0);
    course.steps += steps;
    if (answered >= course.measure_from && !over)
      tally.AddCall(1e6 * Seconds(answered - (plan.rate ? due : sent)).count(), steps);
  }
}

template <class Scalar>
uint64_t Lane<Scalar>::Call(const LoadPlan& plan, Clock::time_point& sent,
                            Clock::time_point& answered) {
  const bool batch = plan.mode == LoadPlan::Mode::kBatch;
  std::vector<typename Subject<Scalar>::Answer> answers(
      batch ? std::min<size_t>(plan.batch_size, turns_.size()) : 1);
  for (size_t i = 0; i < answers.size(); ++i) answers[i] = turns_[i]->Evaluate();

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
    Subject<Scalar>* subject = turns_.front();
    turns_.pop_front();
    absl::Status status = statuses.ok() ? (*statuses)[i] : statuses.status();
    if (status.ok()) status = subject->Follow(answers[i]);
    if (status.ok()) {
      ++succeeded;
      turns_.push_back(subject);
    } else {
      NoteError(status);
    }
  }
  return succeeded;
}

template <class Scalar>
void Lane<Scalar>::NoteError(const absl::Status& status) {
  const bool wrong = core::ReasonName(status) == kWrongAnswer.name;
  ++tally.errors[wrong ? kWrongAnswer.name : absl::StatusCodeToString(status.code())];
  if (tally.first_error.empty()) tally.first_error = core::Message(status);
}

template class Lane<double>;
template class Lane<float>;
template class Lane<Eigen::bfloat16>;
template class Lane<Eigen::half>;

}  // namespace gradus::cli
