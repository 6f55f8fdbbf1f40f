#include "gradus/server/rpc/handlers.h"
#include "gradus/server/rpc/replies.h"
#include "gradus/server/rpc/specs.h"
#include "gradus/server/rpc/status.h"
#include "gradus/server/session/creation.h"

namespace gradus::rpc {

absl::Status ForkSession(const Call& call, const v1::ForkSessionRequest& request,
                         v1::ForkSessionResponse& response) {
  GRADUS_ASSIGN_OR_RETURN(const auto parent, call.Find(request.session_id()));
  const auto edit = [&](const session::Settings& current) {
    return Merge(current, request.spec(), request.update_mask());
  };
  GRADUS_ASSIGN_OR_RETURN(
      const auto copy,
      session::Fork(call.sessions, *parent,
                    {call.tenant, request.new_session_id(), request.request_id()}, edit));
  return Describe(*copy, *response.mutable_session());
}

absl::Status ExportSession(const Call& call, const v1::ExportSessionRequest& request,
                           grpc::ServerWriter<v1::ExportSessionResponse>& stream) {
  GRADUS_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  // From a copy, so that the session steps on meanwhile.
  GRADUS_ASSIGN_OR_RETURN(const session::Ledger copy,
                          session->View("", [](const session::Ledger& ledger) { return ledger; }));
  const core::Record record = copy.Save();
  session::MemoryBudget::Share held(call.sessions.transfers());
  if (record.size() > kSmallTransfer) GRADUS_RETURN_IF_ERROR(held.Reserve(record.size()));
  v1::ExportSessionResponse response;
  for (size_t i = 0; i < record.pieces(); ++i) {
    response.set_data(record.Piece(i));
    if (!stream.Write(response)) return ClientLeft();
  }
  return absl::OkStatus();
}

absl::Status ImportSession(const Call& call, grpc::ServerReader<v1::ImportSessionRequest>& stream,
                           v1::ImportSessionResponse& response) {
  v1::ImportSessionRequest message;
  stream.Read(&message);
  const session::NewSession name{call.tenant, message.session_id(), message.request_id()};
  const auto next_piece = [&]() -> absl::StatusOr<std::string> {
    while (message.data().empty()) {
      if (!stream.Read(&message))
        return call.context.IsCancelled() ? ClientLeft() : absl::StatusOr<std::string>("");
      if (!message.session_id().empty() && message.session_id() != name.id) {
        return core::Error(core::kBadRequest, "only the first message may name the session");
      }
    }
    GRADUS_RETURN_IF_ERROR(CheckKnownFields(message));
    return std::exchange(*message.mutable_data(), "");
  };
  GRADUS_ASSIGN_OR_RETURN(const auto session, session::Import(call.sessions, name, next_piece));
  return Describe(*session, *response.mutable_session());
}

}  // namespace gradus::rpc
