// The calls that create, describe, update, fork and delete sessions.
#include "gradus/core/format/spec.h"
#include "gradus/server/rpc/convert/messages.h"
#include "gradus/server/rpc/convert/upload.h"
#include "gradus/server/rpc/handlers/handlers.h"
#include "gradus/server/session/creation.h"

namespace gradus::rpc {
namespace {

absl::StatusOr<session::Creation> CreationFrom(const Upload<v1::CreateSessionRequest>& upload,
                                               const std::string& tenant) {
  const v1::CreateSessionRequest& request = upload.request;
  session::Creation creation{
      .name = {tenant, request.session_id(), request.request_id()},
      .start = upload.start,
      .dimension = upload.start.empty() ? request.dimension() : upload.start.size(),
      .resume = request.resume()};
  GRADUS_ASSIGN_OR_RETURN(creation.settings, FromProto(request.spec()));
  creation.settings.spec.bounds = {upload.vectors.lower.value_or(core::Vector()),
                                   upload.vectors.upper.value_or(core::Vector())};
  creation.settings.spec.scales = upload.vectors.scales.value_or(core::Vector());
  if (creation.dimension == 0)
    return core::Error(core::kWrongLength, "give initial_point, or a dimension to start at zero");
  if (request.dimension() != 0 && request.dimension() != creation.dimension) {
    return core::Error(core::kWrongLength, "dimension is {}, but initial_point has {} values",
                       request.dimension(), creation.dimension);
  }
  return creation;
}

Handled CreateFrom(const Call& call, const Upload<v1::CreateSessionRequest>& upload,
                   v1::CreateSessionResponse& response) {
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Creation creation, CreationFrom(upload, call.tenant));
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, co_await session::Create(call.sessions, creation));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state, co_await session->Read(""));
  state->Describe(*response.mutable_session());
  if (!state->run().progress().running()) co_return absl::OkStatus();

  const core::Request request = state->run().Ask().requests.front();
  v1::Query& next = *response.mutable_next();
  next.set_step(state->next_step());
  next.set_want(ToProto(request.want));
  const WireFormat wire_format =
      upload.is_start_raw ? format::ToProto(request.point.type()) : kValues;
  if (request.point.size() * WidthOf(wire_format) + response.session().ByteSizeLong() <= kReplyRoom)
    ToProto(request.Where(), wire_format, *next.mutable_point());
  co_return absl::OkStatus();
}

Handled UpdateFrom(const Call& call, const Upload<v1::UpdateSessionRequest>& upload,
                   v1::UpdateSessionResponse& response) {
  const v1::UpdateSessionRequest& request = upload.request;
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  const auto edit = [&](const session::Settings& current) {
    return Merge(current, request.spec(), upload.vectors, request.update_mask());
  };
  GRADUS_CO_ASSIGN_OR_RETURN(
      *response.mutable_session(),
      co_await session->Update(request.session_uid(),
                               session::Edit{edit, request.objective_changed()}));
  co_return absl::OkStatus();
}

Handled ForkFrom(const Call& call, const Upload<v1::ForkSessionRequest>& upload,
                 v1::ForkSessionResponse& response) {
  const v1::ForkSessionRequest& request = upload.request;
  GRADUS_CO_ASSIGN_OR_RETURN(const auto parent, call.Find(request.session_id()));
  const session::NewSession name{call.tenant, request.new_session_id(), request.request_id()};
  const auto edit = [&](const session::Settings& current) {
    return Merge(current, request.spec(), upload.vectors, request.update_mask());
  };
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Timeline timeline,
                             co_await ReadTimeline(call, *parent, request.session_uid()));
  const auto at_step = request.has_at_step() ? std::optional(request.at_step()) : std::nullopt;
  const auto copy = co_await session::Fork(call.sessions, timeline, at_step, name,
                                           session::Edit{edit, request.objective_changed()});
  if (!copy.ok()) co_return co_await parent->ExplainLoss(timeline, copy.status());
  GRADUS_CO_ASSIGN_OR_RETURN(*response.mutable_session(), co_await (*copy)->Describe());
  co_return absl::OkStatus();
}

}  // namespace

Handled CreateSession(const Call& call, v1::CreateSessionRequest& request,
                      v1::CreateSessionResponse& response) {
  return FromMessage(CreateFrom, call, request, response);
}

Handled StreamCreateSession(const Call& call, Stream& stream, v1::CreateSessionResponse& response) {
  return FromStream(CreateFrom, call, stream, response);
}

Handled GetSession(const Call& call, const v1::GetSessionRequest& request,
                   v1::GetSessionResponse& response) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state,
                             co_await session->Read(request.session_uid()));
  state->Describe(*response.mutable_session());
  const std::vector<std::string>& names = state->run().spec().names;
  response.mutable_session()->mutable_spec()->mutable_names()->Assign(names.begin(), names.end());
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

Handled UpdateSession(const Call& call, v1::UpdateSessionRequest& request,
                      v1::UpdateSessionResponse& response) {
  return FromMessage(UpdateFrom, call, request, response);
}

Handled StreamUpdateSession(const Call& call, Stream& stream, v1::UpdateSessionResponse& response) {
  return FromStream(UpdateFrom, call, stream, response);
}

Handled ForkSession(const Call& call, v1::ForkSessionRequest& request,
                    v1::ForkSessionResponse& response) {
  return FromMessage(ForkFrom, call, request, response);
}

Handled StreamForkSession(const Call& call, Stream& stream, v1::ForkSessionResponse& response) {
  return FromStream(ForkFrom, call, stream, response);
}

Handled DeleteSession(const Call& call, const v1::DeleteSessionRequest& request,
                      v1::DeleteSessionResponse& /*response*/) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  co_return co_await session->Delete(request.session_uid());
}

}  // namespace gradus::rpc
