#include "gradus/client/session.h"

#include "gradus/client/chunks.h"
#include "gradus/client/step_stream.h"

namespace gradus {

template <class Scalar>
BasicSession<Scalar>::BasicSession(std::shared_ptr<internal::Connection> connection,
                                   const v1::Session& session)
    : connection_(std::move(connection)),
      id_(session.id()),
      uid_(session.uid()),
      dimension_(static_cast<Eigen::Index>(session.dimension())),
      row_size_(session.spec().row_size()),
      progress_(session.progress()) {}

template <class Scalar>
BasicSession<Scalar>::BasicSession(BasicSession&&) noexcept = default;
template <class Scalar>
BasicSession<Scalar>& BasicSession<Scalar>::operator=(BasicSession&&) noexcept = default;
template <class Scalar>
BasicSession<Scalar>::~BasicSession() = default;

template <class Scalar>
absl::Status BasicSession<Scalar>::Tell(const VectorRef& gradient, const Report& report) {
  const std::span<const Scalar> values(gradient.data(), gradient.size());
  if (!streams_) {
    v1::StepRequest request;
    Compose(values, report, request);
    const auto response = connection_->Unary(&internal::Connection::Stub::Step, id_, request);
    if (response.ok()) Take(*response, report);
    return response.status();
  }
  return connection_->Retry([&] {
    if (!stream_) stream_ = std::make_unique<internal::StepStream>(*connection_, id_);
    absl::Status status = TryStream(values, report);
    if (!status.ok()) stream_.reset();
    return status;
  });
}

template <class Scalar>
absl::Status BasicSession<Scalar>::TryStream(std::span<const Scalar> gradient,
                                             const Report& report) {
  Describe(report, stream_->request.message);
  const std::string_view bytes(reinterpret_cast<const char*>(gradient.data()),
                               gradient.size_bytes());
  if (!stream_->Write(bytes, internal::kWireType<Scalar>) || !stream_->Read())
    return stream_->Fault();

  const v1::StepResponse& response = stream_->response.message;
  const v1::Progress progress = response.progress();
  const v1::Want want = response.next().want();
  if (!report.rows && !report.next_rows) arriving_.resize(dimension_);
  for (internal::ChunkReceiver receiver(arriving_);;) {
    const v1::Vector& chunk = response.next().point();
    receiver.Add(stream_->response.Raw(chunk), chunk.more());
    if (!chunk.more()) break;
    if (!stream_->Read()) return stream_->Fault();
  }
  Arrive(progress, want, report);
  return absl::OkStatus();
}

template <class Scalar>
absl::StatusOr<std::vector<absl::Status>> BasicSession<Scalar>::TellAll(
    std::span<const Answer> answers) {
  std::vector<absl::Status> statuses(answers.size());
  if (answers.empty()) return statuses;
  internal::Connection& connection = *answers[0].session->connection_;
  v1::BatchStepRequest request;
  for (const auto& [session, gradient, report] : answers)
    session->Compose(gradient, report, *request.add_steps());

  v1::BatchStepResponse response;
  const absl::Status status = connection.Retry([&] {
    grpc::ClientContext context;
    connection.Prepare(context, answers[0].session->id_);
    absl::Status outcome =
        internal::StatusOf(connection.stub().BatchStep(&context, request, &response), context);
    if (outcome.ok() && response.results_size() != request.steps_size())
      return absl::DataLossError("the reply has the wrong number of results");
    for (size_t i = 0; outcome.ok() && i < answers.size(); ++i) {
      statuses[i] = internal::StatusOf(response.results(static_cast<int>(i)).error());
      if (absl::IsUnavailable(statuses[i])) outcome = statuses[i];  // The others will be replays.
    }
    return outcome;
  });
  if (!status.ok()) return status;
  for (size_t i = 0; i < answers.size(); ++i) {
    if (statuses[i].ok())
      answers[i].session->Take(response.results(static_cast<int>(i)).step(), answers[i].report);
  }
  return statuses;
}

template <class Scalar>
void BasicSession<Scalar>::Describe(const Report& report, v1::StepRequest& request) const {
  request.set_session_id(id_);
  request.set_session_uid(uid_);
  request.set_step(report.step.value_or(step()));
  request.set_sequence(report.sequence.value_or(sequence_));
  request.set_failed(report.failed);
  request.set_point_type(internal::kWireType<Scalar>);
  request.mutable_group_learning_rates()->Assign(report.group_learning_rates.begin(),
                                                 report.group_learning_rates.end());
  if (worker_) request.set_worker(*worker_);
  if (report.value) request.set_value(*report.value);
  if (report.weight) request.set_weight(*report.weight);
  if (report.learning_rate) request.set_learning_rate(*report.learning_rate);
  if (report.rows)
    request.mutable_rows()->mutable_indices()->Assign(report.rows->begin(), report.rows->end());
  if (report.next_rows)
    request.mutable_next_rows()->mutable_indices()->Assign(report.next_rows->begin(),
                                                           report.next_rows->end());
}

template <class Scalar>
void BasicSession<Scalar>::Compose(std::span<const Scalar> gradient, const Report& report,
                                   v1::StepRequest& request) const {
  Describe(report, request);
  request.mutable_gradient()->mutable_raw()->assign(reinterpret_cast<const char*>(gradient.data()),
                                                    gradient.size_bytes());
  request.mutable_gradient()->set_raw_type(internal::kWireType<Scalar>);
}

template <class Scalar>
void BasicSession<Scalar>::Take(const v1::StepResponse& whole, const Report& report) {
  internal::ChunkReceiver(arriving_).Add(whole.next().point());
  Arrive(whole.progress(), whole.next().want(), report);
}

template <class Scalar>
void BasicSession<Scalar>::Arrive(const v1::Progress& progress, v1::Want want,
                                  const Report& report) {
  progress_ = progress;
  want_ = want;
  point_.swap(arriving_);
  if (sequence_ > 0) sequence_ = std::max(sequence_, report.sequence.value_or(sequence_) + 1);
}

template <class Scalar>
absl::Status BasicSession<Scalar>::JoinAs(uint32_t rank) {
  worker_ = rank;
  return Refresh();
}

template <class Scalar>
absl::Status BasicSession<Scalar>::Refresh(const std::optional<Rows>& rows) {
  const auto first = ReadInto(v1::POINT_KIND_NEXT, rows, arriving_);
  if (!first.ok()) return first.status();
  Arrive(first->progress(), first->want(), {});
  sequence_ = first->next_sequence();
  return absl::OkStatus();
}

template <class Scalar>
auto BasicSession<Scalar>::Read(v1::PointKind kind, const std::optional<Rows>& rows) const
    -> absl::StatusOr<Vector> {
  Vector point;
  const auto first = ReadInto(kind, rows, point);
  if (!first.ok()) return first.status();
  return point;
}

template <class Scalar>
absl::StatusOr<v1::ReadPointResponse> BasicSession<Scalar>::ReadInto(
    v1::PointKind kind, const std::optional<Rows>& rows, Vector& target) const {
  v1::ReadPointRequest request;
  request.set_session_id(id_);
  request.set_session_uid(uid_);
  request.set_kind(kind);
  request.set_raw_type(internal::kWireType<Scalar>);
  if (worker_) request.set_worker(*worker_);
  if (rows) request.mutable_rows()->mutable_indices()->Assign(rows->begin(), rows->end());
  v1::ReadPointResponse first;
  const absl::Status status = connection_->Call(id_, [&](grpc::ClientContext& context) {
    if (!rows) target.resize(dimension_);
    internal::ChunkReceiver receiver(target);
    const auto call = connection_->stub().ReadPoint(&context, request);
    if (call->Read(&first)) receiver.Add(first.point());
    for (v1::ReadPointResponse later; call->Read(&later);) receiver.Add(later.point());
    return call->Finish();
  });
  if (!status.ok()) return status;
  return first;
}

template class BasicSession<double>;
template class BasicSession<float>;
template class BasicSession<Eigen::bfloat16>;
template class BasicSession<Eigen::half>;

}  // namespace gradus
