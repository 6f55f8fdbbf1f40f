#include "gradus/server/rpc/handlers.h"
#include "gradus/server/rpc/replies.h"
#include "gradus/server/rpc/specs.h"
#include "gradus/server/rpc/status.h"
#include "gradus/server/rpc/vectors.h"
#include "gradus/server/session/creation.h"

namespace gradus::rpc {
namespace {

// A request to create a session, gathered from one message or from many.
class CreationUpload {
 public:
  explicit CreationUpload(session::SessionTable& sessions)
      : start_("initial_point", sessions.limits().max_dimension, core::kOverLimit),
        lower_("bounds.lower", sessions.limits().max_dimension, core::kOverLimit),
        upper_("bounds.upper", sessions.limits().max_dimension, core::kOverLimit),
        memory_(sessions.transfers()) {}

  absl::Status Add(v1::CreateSessionRequest message) {
    GRADUS_RETURN_IF_ERROR(CheckKnownFields(message));
    const v1::Bounds& bounds = message.spec().bounds();
    if (message.has_initial_point()) GRADUS_RETURN_IF_ERROR(start_.Add(message.initial_point()));
    if (bounds.has_lower()) GRADUS_RETURN_IF_ERROR(lower_.Add(bounds.lower()));
    if (bounds.has_upper()) GRADUS_RETURN_IF_ERROR(upper_.Add(bounds.upper()));
    GRADUS_RETURN_IF_ERROR(memory_.Reserve(start_.bytes() + lower_.bytes() + upper_.bytes()));

    message.clear_initial_point();
    message.mutable_spec()->clear_bounds();
    if (message.spec().ByteSizeLong() == 0) message.clear_spec();
    if (!first_) {
      first_ = std::move(message);
    } else if (message.ByteSizeLong() > 0) {
      return core::Error(core::kBadRequest,
                         "later messages may carry only initial_point and spec.bounds");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<session::Creation> Finish(const std::string& tenant) {
    const v1::CreateSessionRequest request = first_.value_or(v1::CreateSessionRequest());
    session::Creation creation{.name = {tenant, request.session_id(), request.request_id()},
                               .resume = request.resume()};
    GRADUS_ASSIGN_OR_RETURN(creation.settings, FromProto(request.spec()));
    GRADUS_ASSIGN_OR_RETURN(creation.start, start_.Finish());
    GRADUS_ASSIGN_OR_RETURN(const core::Vector lower, lower_.Finish());
    GRADUS_ASSIGN_OR_RETURN(const core::Vector upper, upper_.Finish());
    creation.settings.spec.bounds = {lower.As(core::DataType::kFloat64),
                                     upper.As(core::DataType::kFloat64)};
    creation.dimension = creation.start.empty() ? request.dimension() : creation.start.size();
    if (creation.dimension == 0) {
      return core::Error(core::kWrongLength, "give initial_point, or a dimension to start at zero");
    }
    if (request.dimension() != 0 && request.dimension() != creation.dimension) {
      return core::Error(core::kWrongLength, "dimension is {}, but initial_point has {} values",
                         request.dimension(), creation.dimension);
    }

    return creation;
  }

  bool raw() const { return start_.format() != kValues; }

 private:
  std::optional<v1::CreateSessionRequest> first_;  // Without its vectors.
  VectorAssembler start_;
  VectorAssembler lower_;
  VectorAssembler upper_;
  session::MemoryBudget::Share memory_;
};

absl::Status CreateFrom(CreationUpload& upload, const Call& call,
                        v1::CreateSessionResponse& response) {
  GRADUS_ASSIGN_OR_RETURN(const session::Creation creation, upload.Finish(call.tenant));
  GRADUS_ASSIGN_OR_RETURN(const auto session, session::Create(call.sessions, creation));
  GRADUS_ASSIGN_OR_RETURN(const auto view, session->View("", [](const session::Ledger& ledger) {
    return std::pair(ledger.Describe(), ledger.run().Ask());
  }));
  const auto& [info, query] = view;
  ToProto(info, *response.mutable_session());
  if (!info.progress.running()) return absl::OkStatus();

  v1::Query& next = *response.mutable_next();
  next.set_step(query.step);
  next.set_want(ToProto(query.want));
  const WireFormat format = upload.raw() ? ToProto(query.point.type()) : kValues;
  if (query.point.size() * WidthOf(format) + response.session().ByteSizeLong() <= kReplyRoom)
    ToProto(query.point, format, *next.mutable_point());
  return absl::OkStatus();
}

}  // namespace

absl::Status CreateSession(const Call& call, const v1::CreateSessionRequest& request,
                           v1::CreateSessionResponse& response) {
  CreationUpload upload(call.sessions);
  GRADUS_RETURN_IF_ERROR(upload.Add(request));
  return CreateFrom(upload, call, response);
}

absl::Status StreamCreateSession(const Call& call,
                                 grpc::ServerReader<v1::CreateSessionRequest>& stream,
                                 v1::CreateSessionResponse& response) {
  CreationUpload upload(call.sessions);
  for (v1::CreateSessionRequest message; stream.Read(&message);) {
    GRADUS_RETURN_IF_ERROR(upload.Add(std::exchange(message, {})));
  }
  if (call.context.IsCancelled()) return ClientLeft();
  return CreateFrom(upload, call, response);
}

absl::Status GetSession(const Call& call, const v1::GetSessionRequest& request,
                        v1::GetSessionResponse& response) {
  GRADUS_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  return Describe(*session, *response.mutable_session());
}

absl::Status ListSessions(const Call& call, const v1::ListSessionsRequest& request,
                          v1::ListSessionsResponse& response) {
  const size_t size = request.page_size() == 0 ? 100 : std::min(request.page_size(), 1000U);
  GRADUS_ASSIGN_OR_RETURN(const auto page,
                          call.sessions.List({call.tenant, request.page_token()}, size));
  size_t bytes = 0;
  for (const session::Info& info : page.sessions) {
    v1::Session& added = *response.add_sessions();
    ToProto(info, added);
    bytes += added.ByteSizeLong();
    if (bytes > kReplyRoom / 2) break;  // Sessions with many groups make for a shorter page.
  }
  const int listed = response.sessions_size();
  if (page.more || listed < std::ssize(page.sessions))
    response.set_next_page_token(response.sessions(listed - 1).id());
  return absl::OkStatus();
}

absl::Status UpdateSession(const Call& call, const v1::UpdateSessionRequest& request,
                           v1::UpdateSessionResponse& response) {
  GRADUS_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  const auto edit = [&](const session::Settings& current) {
    return Merge(current, request.spec(), request.update_mask());
  };
  GRADUS_ASSIGN_OR_RETURN(const session::Info info, session->Update(request.session_uid(), edit));
  ToProto(info, *response.mutable_session());
  return absl::OkStatus();
}

absl::Status DeleteSession(const Call& call, const v1::DeleteSessionRequest& request,
                           v1::DeleteSessionResponse& /*response*/) {
  GRADUS_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  return session->Delete(request.session_uid());
}

}  // namespace gradus::rpc
