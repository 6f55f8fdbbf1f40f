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
      progress_(session.progress()) {}

template <class Scalar>
BasicSession<Scalar>::BasicSession(BasicSession&&) noexcept = default;
template <class Scalar>
BasicSession<Scalar>& BasicSession<Scalar>::operator=(BasicSession&&) noexcept = default;
template <class Scalar>
BasicSession<Scalar>::~BasicSession() = default;

template <class Scalar>
absl::Status BasicSession<Scalar>::Tell(const VectorRef& gradient, const Report& report) {
  return connection_->Retry([&] {
    if (!stream_) stream_ = std::make_unique<internal::StepStream>(*connection_, id_);
    absl::Status status = TryStep(gradient, report);
    if (!status.ok()) stream_.reset();
    return status;
  });
}

template <class Scalar>
absl::Status BasicSession<Scalar>::TryStep(const VectorRef& gradient, const Report& report) {
  v1::StepRequest& request = stream_->request;
  request.set_session_id(id_);
  request.set_session_uid(uid_);
  request.set_step(report.step.value_or(step()));
  request.set_failed(report.failed);
  request.set_point_type(internal::kWireType<Scalar>);
  if (report.value) request.set_value(*report.value);
  if (report.learning_rate) request.set_learning_rate(*report.learning_rate);
  std::span<const Scalar> rest(gradient.data(), gradient.size());
  do {
    internal::TakeChunk(rest, *request.mutable_gradient());
    if (!stream_->Write()) return stream_->Fault();
    request.Clear();
  } while (!rest.empty());

  const v1::StepResponse& response = stream_->response;
  if (!stream_->Read()) return stream_->Fault();
  v1::Progress progress = response.progress();
  const v1::Want want = response.next().want();
  arriving_.resize(dimension_);
  internal::ChunkReceiver receiver(arriving_);
  receiver.Add(response.next().point());
  while (response.next().point().more()) {
    if (!stream_->Read()) return stream_->Fault();
    receiver.Add(response.next().point());
  }
  progress_ = std::move(progress);
  want_ = want;
  point_.swap(arriving_);
  return absl::OkStatus();
}

template <class Scalar>
absl::Status BasicSession<Scalar>::Refresh() {
  const auto first = ReadInto(v1::POINT_KIND_NEXT, arriving_);
  if (!first.ok()) return first.status();
  progress_ = first->progress();
  want_ = first->want();
  point_.swap(arriving_);
  return absl::OkStatus();
}

template <class Scalar>
auto BasicSession<Scalar>::Read(v1::PointKind kind) const -> absl::StatusOr<Vector> {
  Vector point;
  const auto first = ReadInto(kind, point);
  if (!first.ok()) return first.status();
  return point;
}

template <class Scalar>
absl::StatusOr<v1::ReadPointResponse> BasicSession<Scalar>::ReadInto(v1::PointKind kind,
                                                                     Vector& target) const {
  v1::ReadPointRequest request;
  request.set_session_id(id_);
  request.set_session_uid(uid_);
  request.set_kind(kind);
  request.set_raw_type(internal::kWireType<Scalar>);
  v1::ReadPointResponse first;
  const absl::Status status = connection_->Call(id_, [&](grpc::ClientContext& context) {
    target.resize(dimension_);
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

}  // namespace gradus
