// The calls that create, describe, update and delete sessions.
#include "gradus/core/format/spec.h"
#include "gradus/server/rpc/convert/messages.h"
#include "gradus/server/rpc/convert/vectors.h"
#include "gradus/server/rpc/handlers/handlers.h"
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
    GRADUS_RETURN_IF_ERROR(memory_.Reserve(bytes()));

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

  size_t bytes() const { return start_.bytes() + lower_.bytes() + upper_.bytes(); }
  bool raw() const { return start_.format() != kValues; }

 private:
  std::optional<v1::CreateSessionRequest> first_;  // Its vectors have been taken out.
  VectorAssembler start_;
  VectorAssembler lower_;
  VectorAssembler upper_;
  session::MemoryBudget::Share memory_;
};

Handled CreateFrom(CreationUpload& upload, const Call& call, v1::CreateSessionResponse& response) {
  co_await call.ComputeIfLarge(upload.bytes());
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Creation creation, upload.Finish(call.tenant));
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, co_await session::Create(call.sessions, creation));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state, co_await session->Read(""));
  state->Describe(*response.mutable_session());
  if (!state->run().progress().running()) co_return absl::OkStatus();

  const core::Request request = state->run().Ask().requests.front();
  v1::Query& next = *response.mutable_next();
  next.set_step(state->next_step());
  next.set_want(ToProto(request.want));
  const WireFormat wire_format = upload.raw() ? format::ToProto(request.point.type()) : kValues;
  if (request.point.size() * WidthOf(wire_format) + response.session().ByteSizeLong() <= kReplyRoom)
    ToProto(request.point, wire_format, *next.mutable_point());
  co_return absl::OkStatus();
}

}  // namespace

Handled CreateSession(const Call& call, const v1::CreateSessionRequest& request,
                      v1::CreateSessionResponse& response) {
  CreationUpload upload(call.sessions);
  co_await call.ComputeIfLarge(request.ByteSizeLong());
  GRADUS_CO_RETURN_IF_ERROR(upload.Add(request));
  co_return co_await CreateFrom(upload, call, response);
}

Handled StreamCreateSession(const Call& call, Stream& stream, v1::CreateSessionResponse& response) {
  CreationUpload upload(call.sessions);
  while (true) {
    v1::CreateSessionRequest message;
    GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await stream.Read(message));
    if (!received) break;
    // A chunk may make the vectors grow, which copies all that has come so far.
    co_await call.ComputeIfLarge(upload.bytes());
    GRADUS_CO_RETURN_IF_ERROR(upload.Add(std::move(message)));
  }
  GRADUS_CO_RETURN_IF_ERROR(co_await stream.CheckClientIsThere());
  co_return co_await CreateFrom(upload, call, response);
}

Handled GetSession(const Call& call, const v1::GetSessionRequest& request,
                   v1::GetSessionResponse& response) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  GRADUS_CO_ASSIGN_OR_RETURN(*response.mutable_session(), co_await session->Describe());
  co_return absl::OkStatus();
}

Handled ListSessions(const Call& call, const v1::ListSessionsRequest& request,
                     v1::ListSessionsResponse& response) {
  const size_t size = request.page_size() == 0 ? 100 : std::min(request.page_size(), 1000U);
  const store::SessionName after{call.tenant, request.page_token()};
  GRADUS_CO_ASSIGN_OR_RETURN(auto page, co_await call.sessions.List(after, size));
  size_t bytes = 0;
  for (v1::Session& session : page.sessions) {
    bytes += session.ByteSizeLong();
    *response.add_sessions() = std::move(session);
    if (bytes > kReplyRoom / 2) break;  // Sessions with many groups make for a shorter page.
  }
  const int listed = response.sessions_size();
  if (page.more || listed < std::ssize(page.sessions))
    response.set_next_page_token(response.sessions(listed - 1).id());
  co_return absl::OkStatus();
}

Handled UpdateSession(const Call& call, const v1::UpdateSessionRequest& request,
                      v1::UpdateSessionResponse& response) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  const auto edit = [&](const session::Settings& current) {
    return Merge(current, request.spec(), request.update_mask());
  };
  GRADUS_CO_ASSIGN_OR_RETURN(*response.mutable_session(),
                             co_await session->Update(request.session_uid(), edit));
  co_return absl::OkStatus();
}

Handled DeleteSession(const Call& call, const v1::DeleteSessionRequest& request,
                      v1::DeleteSessionResponse& /*response*/) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  co_return co_await session->Delete(request.session_uid());
}

}  // namespace gradus::rpc
