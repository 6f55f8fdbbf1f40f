#include "gradus/client/client.h"

#include "gradus/client/connection.h"

namespace gradus {
namespace {

using Stub = internal::Connection::Stub;

template <class Response>
absl::StatusOr<v1::Session> SessionOf(const absl::StatusOr<Response>& response) {
  if (!response.ok()) return response.status();
  return response->session();
}

// Sends `bytes` in chunks, in the field that `place` picks. A failed write shows in the call's
// status.
template <class Request>
void SendChunks(grpc::ClientWriter<Request>& call, std::string_view bytes, v1::DataType type,
                auto place) {
  for (Request message; !bytes.empty();) {
    v1::Vector& chunk = *place(message);
    chunk.mutable_raw()->assign(bytes.substr(0, internal::kChunkBytes));
    bytes.remove_prefix(chunk.raw().size());
    chunk.set_raw_type(type);
    chunk.set_more(!bytes.empty());
    if (!call.Write(message)) return;
  }
}

// Sends a request on a stream: first all but its vectors, then its bounds and scales, then what
// `send_more` sends, and last the word that it is whole.
template <class Request, class Response>
absl::StatusOr<v1::Session> Upload(
    internal::Connection& connection,
    std::unique_ptr<grpc::ClientWriter<Request>> (Stub::*method)(grpc::ClientContext*, Response*),
    Request first,
    const std::function<void(grpc::ClientWriter<std::type_identity_t<Request>>&)>& send_more =
        nullptr) {
  v1::SessionSpec vectors;
  vectors.mutable_bounds()->Swap(first.mutable_spec()->mutable_bounds());
  vectors.set_allocated_scales(first.mutable_spec()->release_scales());
  const auto send = [](auto& call, bool is_set, const v1::Vector& vector, const auto& field) {
    const auto place = [&](Request& message) { return field(*message.mutable_spec()); };
    SendChunks(call, internal::BytesOf(vector.values()), v1::DATA_TYPE_FLOAT64, place);
    SendChunks(call, vector.raw(), vector.raw_type(), place);
    if (!is_set || !vector.values().empty() || !vector.raw().empty()) return;
    // A vector that is set and empty removes that setting.
    Request empty;
    place(empty);
    call.Write(empty);
  };
  first.set_more(true);
  Request last;
  last.set_more(false);

  Response response;
  const absl::Status status =
      connection.Call(first.session_id(), [&](grpc::ClientContext& context) {
        const auto call = (connection.stub().*method)(&context, &response);
        call->Write(first);
        send(*call, vectors.bounds().has_lower(), vectors.bounds().lower(),
             [](v1::SessionSpec& spec) { return spec.mutable_bounds()->mutable_lower(); });
        send(*call, vectors.bounds().has_upper(), vectors.bounds().upper(),
             [](v1::SessionSpec& spec) { return spec.mutable_bounds()->mutable_upper(); });
        send(*call, vectors.has_scales(), vectors.scales(),
             [](v1::SessionSpec& spec) { return spec.mutable_scales(); });
        if (send_more) send_more(*call);
        call->WriteLast(last, {});
        return call->Finish();
      });
  if (!status.ok()) return status;
  return response.session();
}

// Adds the next part of an evaluation. Merging would replace raw bytes, where it appends values.
void Extend(v1::Evaluation& whole, v1::Evaluation part) {
  for (const auto& [has, get] :
       {std::pair(&v1::Evaluation::has_point, &v1::Evaluation::mutable_point),
        std::pair(&v1::Evaluation::has_gradient, &v1::Evaluation::mutable_gradient),
        std::pair(&v1::Evaluation::has_residuals, &v1::Evaluation::mutable_residuals),
        std::pair(&v1::Evaluation::has_jacobian, &v1::Evaluation::mutable_jacobian)}) {
    if (!(part.*has)()) continue;
    *(whole.*get)()->mutable_raw() += (part.*get)()->raw();
    (part.*get)()->clear_raw();
  }
  whole.MergeFrom(part);
  whole.clear_more();
}

}  // namespace

Client::Client(ClientOptions options)
    : connection_(std::make_shared<internal::Connection>(std::move(options))) {}

absl::StatusOr<v1::Session> Client::CreateFromBytes(const v1::SessionSpec& spec,
                                                    Eigen::Index dimension, std::string_view start,
                                                    v1::DataType type,
                                                    const CreateOptions& options) const {
  v1::CreateSessionRequest first;
  first.set_session_id(options.id);
  first.set_resume(options.resume);
  first.set_request_id(internal::NewRequestId());
  first.set_dimension(dimension);
  *first.mutable_spec() = spec;
  return Upload(*connection_, &Stub::StreamCreateSession, std::move(first), [&](auto& call) {
    SendChunks(call, start, type,
               [](v1::CreateSessionRequest& message) { return message.mutable_initial_point(); });
  });
}

absl::StatusOr<v1::Session> Client::Get(const std::string& id, const std::string& uid) const {
  v1::GetSessionRequest request;
  request.set_session_id(id);
  request.set_session_uid(uid);
  return SessionOf(connection_->Unary(&Stub::GetSession, id, request));
}

absl::StatusOr<std::vector<v1::Session>> Client::List() const {
  std::vector<v1::Session> sessions;
  v1::ListSessionsRequest request;
  request.set_page_size(1000);
  do {
    const auto page = connection_->Unary(&Stub::ListSessions, "", request);
    if (!page.ok()) return page.status();
    sessions.insert(sessions.end(), page->sessions().begin(), page->sessions().end());
    request.set_page_token(page->next_page_token());
  } while (!request.page_token().empty());
  return sessions;
}

absl::StatusOr<v1::Session> Client::Update(const v1::UpdateSessionRequest& request) const {
  return Upload(*connection_, &Stub::StreamUpdateSession, request);
}

absl::Status Client::Delete(const std::string& id, const std::string& uid) const {
  v1::DeleteSessionRequest request;
  request.set_session_id(id);
  request.set_session_uid(uid);
  int attempts = 0;
  const absl::Status status = connection_->Call(id, [&](grpc::ClientContext& context) {
    ++attempts;
    v1::DeleteSessionResponse response;
    return connection_->stub().DeleteSession(&context, request, &response);
  });
  // An earlier attempt, whose reply was lost, may have deleted the session.
  return attempts > 1 && absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::Status Client::History(v1::ReadHistoryRequest request,
                             const std::function<bool(const v1::Progress&)>& visit) const {
  absl::Status status;
  // A call that breaks after it has brought entries starts a new wait for the server.
  for (bool again = true; std::exchange(again, false);) {
    status = connection_->Call(request.session_id(), [&](grpc::ClientContext& context) {
      const uint64_t before = request.after_step();
      const auto call = connection_->stub().ReadHistory(&context, request);
      for (v1::ReadHistoryResponse response; call->Read(&response);) {
        for (const v1::Progress& entry : response.entries()) {
          request.set_after_step(entry.steps());
          if (visit(entry)) continue;
          context.TryCancel();
          call->Finish();
          return grpc::Status::OK;
        }
      }
      const grpc::Status ending = call->Finish();
      again = !ending.ok() && request.after_step() > before;
      return again ? grpc::Status::OK : ending;
    });
  }
  return status;
}

absl::Status Client::Evaluations(v1::ReadEvaluationsRequest request,
                                 const std::function<bool(const v1::Evaluation&)>& visit) const {
  // A call that breaks goes on from the last step, of which some evaluations may have been shown.
  std::pair<uint64_t, uint32_t> shown;
  return connection_->Call(request.session_id(), [&](grpc::ClientContext& context) {
    const auto call = connection_->stub().ReadEvaluations(&context, request);
    v1::Evaluation whole;
    for (v1::ReadEvaluationsResponse page; call->Read(&page);) {
      for (const v1::Evaluation& part : page.evaluations()) {
        Extend(whole, part);
        if (part.more()) continue;
        const v1::Evaluation evaluation = std::exchange(whole, {});
        if (std::pair(evaluation.step(), evaluation.number()) <= shown) continue;
        shown = {evaluation.step(), evaluation.number()};
        request.set_after_step(evaluation.step() - 1);
        if (visit(evaluation)) continue;
        context.TryCancel();
        call->Finish();
        return grpc::Status::OK;
      }
    }
    return call->Finish();
  });
}

absl::StatusOr<v1::ClaimJobsResponse> Client::ClaimJobs(v1::ClaimJobsRequest request) const {
  if (request.lease_id().empty()) request.set_lease_id(internal::NewRequestId());
  return connection_->Unary(&Stub::ClaimJobs, request.session_id(), request);
}

absl::StatusOr<v1::RenewLeaseResponse> Client::RenewLease(
    const v1::RenewLeaseRequest& request) const {
  return connection_->Unary(&Stub::RenewLease, request.session_id(), request);
}

absl::StatusOr<v1::ReportJobsResponse> Client::ReportJobs(v1::ReportJobsRequest request) const {
  const auto place = [kind = request.reports().empty() ? v1::JobReport::VECTOR_NOT_SET
                                                       : request.reports().rbegin()->vector_case()](
                         v1::ReportJobsRequest& message) {
    v1::JobReport& last =
        message.reports().empty() ? *message.add_reports() : *message.mutable_reports()->rbegin();
    if (kind == v1::JobReport::kResiduals) return last.mutable_residuals();
    return kind == v1::JobReport::kJacobian ? last.mutable_jacobian() : last.mutable_gradient();
  };
  if (request.reports_size() != 1 || request.ByteSizeLong() <= internal::kChunkBytes)
    return connection_->Unary(&Stub::ReportJobs, request.session_id(), request);

  v1::Vector vector;
  vector.Swap(place(request));
  const bool is_raw = !vector.raw().empty();
  const v1::DataType type = is_raw ? vector.raw_type() : v1::DATA_TYPE_FLOAT64;
  place(request)->set_raw_type(type);
  place(request)->set_more(true);
  v1::ReportJobsResponse response;
  const absl::Status status =
      connection_->Call(request.session_id(), [&](grpc::ClientContext& context) {
        const auto call = connection_->stub().StreamReportJobs(&context, &response);
        call->Write(request);
        SendChunks(*call,
                   is_raw ? std::string_view(vector.raw()) : internal::BytesOf(vector.values()),
                   type, place);
        call->WritesDone();
        return call->Finish();
      });
  if (!status.ok()) return status;
  return response;
}

absl::StatusOr<v1::Session> Client::Fork(v1::ForkSessionRequest request) const {
  if (request.request_id().empty()) request.set_request_id(internal::NewRequestId());
  return Upload(*connection_, &Stub::StreamForkSession, std::move(request));
}

absl::StatusOr<std::string> Client::Export(const std::string& id, const std::string& uid) const {
  v1::ExportSessionRequest request;
  request.set_session_id(id);
  request.set_session_uid(uid);
  std::string data;
  const absl::Status status = connection_->Call(id, [&](grpc::ClientContext& context) {
    data.clear();
    const auto call = connection_->stub().ExportSession(&context, request);
    for (v1::ExportSessionResponse piece; call->Read(&piece);) data += piece.data();
    return call->Finish();
  });
  if (!status.ok()) return status;
  return data;
}

absl::StatusOr<v1::Session> Client::Import(const std::string& id, std::string_view data) const {
  const std::string request_id = internal::NewRequestId();
  v1::ImportSessionResponse response;
  const absl::Status status = connection_->Call(id, [&](grpc::ClientContext& context) {
    const auto call = connection_->stub().ImportSession(&context, &response);
    v1::ImportSessionRequest piece;
    piece.set_session_id(id);
    piece.set_request_id(request_id);
    for (size_t sent = 0; call->Write(piece) && sent < data.size(); sent += internal::kChunkBytes) {
      piece.Clear();
      piece.mutable_data()->assign(data.substr(sent, internal::kChunkBytes));
    }
    call->WritesDone();
    return call->Finish();
  });
  if (!status.ok()) return status;
  return response.session();
}

absl::StatusOr<v1::DiagnoseSessionResponse> Client::Diagnose(const std::string& id,
                                                             const std::string& uid) const {
  v1::DiagnoseSessionRequest request;
  request.set_session_id(id);
  request.set_session_uid(uid);
  return connection_->Unary(&Stub::DiagnoseSession, id, request);
}

absl::StatusOr<v1::AnalyzeMomentumResponse> Client::AnalyzeMomentum(
    const v1::AnalyzeMomentumRequest& request) const {
  v1::AnalyzeMomentumResponse response;
  const absl::Status status = connection_->Call("", [&](grpc::ClientContext& context) {
    return v1::AnalysisService::NewStub(connection_->channel())
        ->AnalyzeMomentum(&context, request, &response);
  });
  if (!status.ok()) return status;
  return response;
}

absl::Status Client::CheckHealth() const {
  bool serving = false;
  absl::Status called = connection_->Call("", [&](grpc::ClientContext& context) {
    return connection_->AskHealth(context, std::chrono::seconds(5), serving);
  });
  if (!called.ok() || serving) return called;
  return absl::UnavailableError(
      "the server is not serving: it is draining, or its store is out of reach");
}

absl::StatusOr<v1::GetServerInfoResponse> Client::ServerInfo() const {
  return connection_->Unary(&Stub::GetServerInfo, "", v1::GetServerInfoRequest());
}

}  // namespace gradus
