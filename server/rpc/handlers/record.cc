// The calls that read a session's evaluations, and take it back to an earlier step.

#include <google/protobuf/util/time_util.h>

#include "gradus/core/format/spec.h"
#include "gradus/server/rpc/convert/messages.h"
#include "gradus/server/rpc/handlers/handlers.h"
#include "gradus/server/session/creation.h"

namespace gradus::rpc {
namespace {

// A page is sent once it has this many bytes, so with a chunk of two vectors it stays under 4 MiB.
constexpr size_t kPageBytes = size_t{512} << 10;

// Fills in all but the vectors.
void Describe(const session::KeptEvaluation& kept, v1::Evaluation& out) {
  const core::Evaluation& evaluation = kept.evaluation;
  out.set_step(kept.step);
  out.set_number(kept.request.id);
  out.set_want(ToProto(kept.request.want));
  if (evaluation.value) out.set_value(*evaluation.value);
  out.set_failed(evaluation.failed);
  out.set_accepted(kept.accepted);
  out.set_note(format::AsUtf8(evaluation.note));
  *out.mutable_time() = google::protobuf::util::TimeUtil::MicrosecondsToTimestamp(kept.time);
}

v1::Vector& PlaceFor(core::Want want, v1::Evaluation& out) {
  if (want == core::Want::kResiduals) return *out.mutable_residuals();
  return want == core::Want::kJacobian ? *out.mutable_jacobian() : *out.mutable_gradient();
}

class Pages {
 public:
  Pages(Stream& stream, WireFormat wire_format, uint64_t earliest_step)
      : stream_(stream), format_(wire_format) {
    page_.set_earliest_step(earliest_step);
  }

  Handled Add(const session::KeptEvaluation& kept) {
    constexpr size_t kRowsAtOnce = 100'000;
    Chunks point(kept.request.Where());
    Chunks answer(kept.evaluation.gradient);
    std::span<const uint64_t> rows;
    if (kept.evaluation.rows) rows = *kept.evaluation.rows;
    for (bool is_first = true, more = true; more; is_first = false) {
      v1::Evaluation& out = *page_.add_evaluations();
      if (is_first) Describe(kept, out);
      if (point.more() && !kept.request.point.empty())
        ToProto(point.Next(), format_, *out.mutable_point());
      if (answer.more() && !kept.evaluation.gradient.empty())
        ToProto(answer.Next(), format_, PlaceFor(kept.request.want, out));
      if (kept.evaluation.rows) {
        const auto some = rows.first(std::min(rows.size(), kRowsAtOnce));
        out.mutable_rows()->mutable_indices()->Assign(some.begin(), some.end());
        rows = rows.subspan(some.size());
      }
      more = (point.more() && out.has_point()) || !rows.empty() ||
             (answer.more() && !kept.evaluation.gradient.empty());
      out.set_more(more);
      bytes_ += out.ByteSizeLong();
      if (more || bytes_ >= kPageBytes) GRADUS_CO_RETURN_IF_ERROR(co_await Send());
    }
    co_return absl::OkStatus();
  }

  Handled Send() {
    GRADUS_CO_RETURN_IF_ERROR(co_await stream_.Write(page_));
    page_.clear_evaluations();
    bytes_ = 0;
    co_return absl::OkStatus();
  }

 private:
  Stream& stream_;
  const WireFormat format_;
  v1::ReadEvaluationsResponse page_;
  size_t bytes_ = 0;
};

Handled SendEvaluations(const Call& call, const session::Timeline& timeline,
                        const v1::ReadEvaluationsRequest& request, Stream& stream) {
  const core::DataType type = timeline.now.run().spec().data_type;
  Pages pages(stream, request.raw() ? format::ToProto(type) : kValues,
              timeline.now.earliest_step());
  session::EvaluationReader reader(timeline, request.after_step());
  while (true) {
    co_await call.sessions.scheduler().IoFor(timeline.now.footprint());
    GRADUS_CO_ASSIGN_OR_RETURN(const std::optional<session::KeptEvaluation> kept, reader.Next());
    if (!kept) co_return co_await pages.Send();
    GRADUS_CO_RETURN_IF_ERROR(co_await pages.Add(*kept));
  }
}

}  // namespace

async::Task<absl::StatusOr<session::Timeline>> ReadTimeline(const Call& call,
                                                            session::Session& session,
                                                            std::string_view uid) {
  size_t bytes = 0;
  {
    GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state, co_await session.ReadShape(uid));
    if (!state->past().empty()) bytes = state->footprint();
  }
  // A session that is larger than the limit takes all of it, since any past must be readable.
  GRADUS_CO_RETURN_IF_ERROR(co_await call.Hold(std::min(bytes, call.held.limit())));
  co_return co_await session.ReadTimeline(uid);
}

Handled ReadEvaluations(const Call& call, const v1::ReadEvaluationsRequest& request,
                        Stream& stream) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Timeline timeline,
                             co_await ReadTimeline(call, *session, request.session_uid()));
  const absl::Status status = co_await SendEvaluations(call, timeline, request, stream);
  co_return co_await session->ExplainLoss(timeline, status);
}

Handled RewindSession(const Call& call, const v1::RewindSessionRequest& request,
                      v1::RewindSessionResponse& response) {
  GRADUS_CO_RETURN_IF_ERROR(session::CheckRequestId(request.request_id()));
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  GRADUS_CO_ASSIGN_OR_RETURN(
      *response.mutable_session(),
      co_await session->Rewind(request.session_uid(), request.step(), request.request_id()));
  co_return absl::OkStatus();
}

}  // namespace gradus::rpc
