#include "gradus/client/untyped_session.h"

#include <algorithm>

#include "gradus/client/step_stream.h"

namespace gradus::internal {
namespace {

// Joins the chunks of a reply in the caller's vector. If the vector has the size of the reply
// already, as it does from one step to the next, nothing is allocated.
class ChunkReceiver {
 public:
  // `expected_size` is in elements. The reply may turn out to have any size.
  ChunkReceiver(const ResizeVector& resize, size_t element_bytes, size_t expected_size)
      : resize_(resize), element_bytes_(element_bytes), expected_size_(expected_size) {}

  void Add(const v1::Vector& chunk) {
    const std::string_view raw = chunk.raw();
    Add({&raw, 1}, chunk.more());
  }

  void Add(std::span<const std::string_view> parts, bool more) {
    size_t end = filled_bytes_;
    for (const std::string_view part : parts) end += part.size();
    const size_t needed = (end + element_bytes_ - 1) / element_bytes_;
    if (needed > size_) {
      const size_t with_room = needed <= expected_size_ ? expected_size_ : 2 * needed;
      size_ = more ? with_room : needed;
      data_ = resize_(size_);
    }
    for (const std::string_view part : parts)
      filled_bytes_ += part.copy(data_ + filled_bytes_, part.size());
    if (!more) resize_(filled_bytes_ / element_bytes_);
  }

 private:
  const ResizeVector& resize_;
  const size_t element_bytes_;
  const size_t expected_size_;
  char* data_ = nullptr;
  size_t size_ = 0;
  size_t filled_bytes_ = 0;
};

absl::Status CheckHasPoint(const v1::StepResponse& reply) {
  if (!reply.has_next() || reply.next().has_point()) return absl::OkStatus();
  return absl::OutOfRangeError(
      "the step was applied, but this session's Scalar cannot hold the next point; open the "
      "session "
      "with a wider one");
}

void CopyRows(const Rows& rows, v1::Rows& message) {
  message.mutable_indices()->Assign(rows.begin(), rows.end());
}

}  // namespace

UntypedSession::UntypedSession(std::shared_ptr<Connection> connection, const v1::Session& session,
                               v1::DataType wire_type, size_t element_bytes)
    : connection_(std::move(connection)),
      id_(session.id()),
      uid_(session.uid()),
      dimension_(session.dimension()),
      row_size_(session.spec().row_size()),
      wire_type_(wire_type),
      element_bytes_(element_bytes),
      progress_(session.progress()) {}

UntypedSession::UntypedSession(UntypedSession&&) noexcept = default;
UntypedSession& UntypedSession::operator=(UntypedSession&&) noexcept = default;
UntypedSession::~UntypedSession() = default;

absl::Status UntypedSession::Tell(std::string_view gradient, const Report& report,
                                  const ResizeVector& next) {
  absl::Status status = Step(gradient, report, next);
  // Another worker may have taken the last step, which is no fault of this one.
  if (worker_ && ReasonOf(status) == "STOPPED") status = Refresh(std::nullopt, next);
  if (progress_.state() != v1::SESSION_STATE_RUNNING) stream_.reset();
  return status;
}

absl::Status UntypedSession::Step(std::string_view gradient, const Report& report,
                                  const ResizeVector& next) {
  if (!use_stream_) {
    v1::StepRequest request;
    FillUnaryRequest(gradient, report, request);
    const auto reply = connection_->Unary(&Connection::Stub::Step, id_, request);
    return reply.ok() ? AcceptUnaryReply(*reply, report, next) : reply.status();
  }
  return connection_->Retry([&] {
    if (!stream_) stream_ = std::make_unique<StepStream>(*connection_, id_);
    absl::Status status = StepOnStream(gradient, report, next);
    if (!status.ok()) stream_.reset();
    return status;
  });
}

absl::Status UntypedSession::StepOnStream(std::string_view gradient, const Report& report,
                                          const ResizeVector& next) {
  FillRequest(report, stream_->request.message);
  if (!stream_->Write(gradient, wire_type_) || !stream_->Read())
    return stream_->FinishAfterFailure();

  // Only the first message has these, and each read overwrites it.
  const v1::StepResponse& reply = stream_->response.message;
  if (absl::Status missing = CheckHasPoint(reply); !missing.ok()) return missing;
  const v1::Progress progress = reply.progress();
  const v1::Want want = reply.next().want();
  ChunkReceiver receiver(next, element_bytes_,
                         SizeOfPoint(report.next_rows ? report.next_rows : report.rows));
  while (true) {
    const v1::Vector& chunk = reply.next().point();
    receiver.Add(stream_->response.Raw(chunk), chunk.more());
    if (!chunk.more()) break;
    if (!stream_->Read()) return stream_->FinishAfterFailure();
  }
  AdvanceToNextQuery(progress, want, report);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<absl::Status>> UntypedSession::TellAll(
    std::span<const BatchEntry> entries) {
  std::vector<absl::Status> statuses(entries.size());
  if (entries.empty()) return statuses;
  Connection& connection = *entries[0].session->connection_;
  v1::BatchStepRequest request;
  for (const BatchEntry& entry : entries)
    entry.session->FillUnaryRequest(entry.gradient, *entry.report, *request.add_steps());

  v1::BatchStepResponse response;
  const absl::Status status = connection.Retry([&] {
    grpc::ClientContext context;
    connection.AddMetadata(context, entries[0].session->id_);
    absl::Status outcome =
        StatusOf(connection.stub().BatchStep(&context, request, &response), context);
    if (outcome.ok() && response.results_size() != request.steps_size())
      return absl::DataLossError("the reply has the wrong number of results");
    for (size_t i = 0; outcome.ok() && i < entries.size(); ++i) {
      statuses[i] = StatusOf(response.results(static_cast<int>(i)).error());
      // The whole batch is sent again. The server replays the steps that it has applied already.
      if (absl::IsUnavailable(statuses[i])) outcome = statuses[i];
    }
    return outcome;
  });
  if (!status.ok()) return status;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!statuses[i].ok()) continue;
    statuses[i] = entries[i].session->AcceptUnaryReply(response.results(static_cast<int>(i)).step(),
                                                       *entries[i].report, entries[i].next);
  }
  return statuses;
}

absl::Status UntypedSession::Rewind(uint64_t step, const ResizeVector& next) {
  v1::RewindSessionRequest request;
  request.set_session_id(id_);
  request.set_session_uid(uid_);
  request.set_step(step);
  request.set_request_id(NewRequestId());
  const auto reply = connection_->Unary(&Connection::Stub::RewindSession, id_, request);
  if (!reply.ok()) return reply.status();
  uid_ = reply->session().uid();
  stream_.reset();
  return Refresh(std::nullopt, next);
}

absl::Status UntypedSession::Refresh(const std::optional<Rows>& rows, const ResizeVector& next) {
  const auto first = Read(v1::POINT_KIND_NEXT, rows, wire_type_, element_bytes_, next);
  if (!first.ok()) return first.status();
  progress_ = first->progress();
  want_ = first->want();
  sequence_ = first->next_sequence();
  return absl::OkStatus();
}

absl::StatusOr<v1::ReadPointResponse> UntypedSession::Read(v1::PointKind kind,
                                                           const std::optional<Rows>& rows,
                                                           v1::DataType type, size_t element_bytes,
                                                           const ResizeVector& target) const {
  v1::ReadPointRequest request;
  request.set_session_id(id_);
  request.set_session_uid(uid_);
  request.set_kind(kind);
  request.set_raw_type(type);
  if (worker_) request.set_worker(*worker_);
  if (rows) CopyRows(*rows, *request.mutable_rows());
  v1::ReadPointResponse first;
  const absl::Status status = connection_->Call(id_, [&](grpc::ClientContext& context) {
    ChunkReceiver receiver(target, element_bytes, SizeOfPoint(rows));
    const auto call = connection_->stub().ReadPoint(&context, request);
    if (call->Read(&first)) receiver.Add(first.point());
    for (v1::ReadPointResponse later; call->Read(&later);) receiver.Add(later.point());
    return call->Finish();
  });
  if (!status.ok()) return status;
  return first;
}

size_t UntypedSession::SizeOfPoint(const std::optional<Rows>& rows) const {
  return rows ? rows->size() * row_size_ : dimension_;
}

void UntypedSession::FillRequest(const Report& report, v1::StepRequest& request) const {
  request.set_session_id(id_);
  request.set_session_uid(uid_);
  request.set_step(report.step.value_or(step()));
  request.set_sequence(report.sequence.value_or(sequence_));
  request.set_failed(report.failed);
  request.set_no_wait(report.no_wait);
  if (!report.note.empty()) request.set_note(report.note);
  request.set_point_type(wire_type_);
  request.mutable_group_learning_rates()->Assign(report.group_learning_rates.begin(),
                                                 report.group_learning_rates.end());
  if (worker_) request.set_worker(*worker_);
  if (report.value) request.set_value(*report.value);
  if (report.weight) request.set_weight(*report.weight);
  if (report.learning_rate) request.set_learning_rate(*report.learning_rate);
  if (report.rows) CopyRows(*report.rows, *request.mutable_rows());
  if (report.next_rows) CopyRows(*report.next_rows, *request.mutable_next_rows());
}

void UntypedSession::FillUnaryRequest(std::string_view gradient, const Report& report,
                                      v1::StepRequest& request) const {
  FillRequest(report, request);
  request.mutable_gradient()->mutable_raw()->assign(gradient);
  request.mutable_gradient()->set_raw_type(wire_type_);
}

absl::Status UntypedSession::AcceptUnaryReply(const v1::StepResponse& reply, const Report& report,
                                              const ResizeVector& next) {
  if (absl::Status missing = CheckHasPoint(reply); !missing.ok()) return missing;
  ChunkReceiver(next, element_bytes_, /*expected_size=*/0).Add(reply.next().point());
  AdvanceToNextQuery(reply.progress(), reply.next().want(), report);
  return absl::OkStatus();
}

void UntypedSession::AdvanceToNextQuery(const v1::Progress& progress, v1::Want want,
                                        const Report& report) {
  progress_ = progress;
  want_ = want;
  if (sequence_ > 0) sequence_ = std::max(sequence_, report.sequence.value_or(sequence_) + 1);
}

}  // namespace gradus::internal
