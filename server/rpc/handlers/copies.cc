// The calls that copy a session: to another id, out of the server, and back in.

#include "gradus/core/format/snapshot.h"
#include "gradus/server/rpc/convert/upload.h"
#include "gradus/server/rpc/handlers/handlers.h"
#include "gradus/server/session/creation.h"

namespace gradus::rpc {
namespace {

// Gives about the size of a session's export.
async::Task<absl::StatusOr<size_t>> SavedBytes(session::Session& session, std::string_view uid) {
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state, co_await session.Read(uid));
  format::Encoder encoder;
  state->Write(encoder);
  size_t bytes = encoder.header().ByteSizeLong();
  for (const core::Vector& vector : encoder.table().vectors()) bytes += vector.bytes().size();
  co_return bytes;
}

Handled ForkFrom(const Call& call, const Upload<v1::ForkSessionRequest>& upload,
                 v1::ForkSessionResponse& response) {
  const v1::ForkSessionRequest& request = upload.request;
  GRADUS_CO_ASSIGN_OR_RETURN(const auto parent, call.Find(request.session_id()));
  const session::NewSession name{call.tenant, request.new_session_id(), request.request_id()};
  const auto edit = [&](const session::Settings& current) {
    return Merge(current, request.spec(), upload.vectors, request.update_mask());
  };
  GRADUS_CO_ASSIGN_OR_RETURN(
      const auto copy, co_await session::Fork(call.sessions, *parent, request.session_uid(), name,
                                              session::Edit{edit, request.objective_changed()}));
  GRADUS_CO_ASSIGN_OR_RETURN(*response.mutable_session(), co_await copy->Describe());
  co_return absl::OkStatus();
}

}  // namespace

Handled ForkSession(const Call& call, v1::ForkSessionRequest& request,
                    v1::ForkSessionResponse& response) {
  return FromMessage(ForkFrom, call, request, response);
}

Handled StreamForkSession(const Call& call, Stream& stream, v1::ForkSessionResponse& response) {
  return FromStream(ForkFrom, call, stream, response);
}

Handled ExportSession(const Call& call, const v1::ExportSessionRequest& request, Stream& stream) {
  constexpr size_t kPieceBytes = 1'000'000;
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  // The copy keeps its vectors alive as the session steps on, so there must be room for it first.
  GRADUS_CO_ASSIGN_OR_RETURN(const size_t bytes,
                             co_await SavedBytes(*session, request.session_uid()));
  // A session that is larger than the limit takes all of it, since any session must be able to
  // leave.
  GRADUS_CO_RETURN_IF_ERROR(co_await call.Hold(std::min(bytes, call.held.limit())));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::SessionState state,
                             co_await session->Copy(request.session_uid()));
  co_await call.ComputeIfLarge(state.footprint());
  format::Encoder encoder;
  state.Write(encoder);
  const format::Record record = format::ToExport(encoder.Finish());

  const std::vector<std::string_view> parts = record.parts();
  v1::ExportSessionResponse response;
  for (core::Pieces pieces(parts, kPieceBytes); pieces.Next(*response.mutable_data());) {
    GRADUS_CO_RETURN_IF_ERROR(co_await stream.Write(response));
  }
  co_return absl::OkStatus();
}

Handled ImportSession(const Call& call, Stream& stream, v1::ImportSessionResponse& response) {
  session::NewSession name{.tenant = call.tenant};
  // A decoder reads the pieces only when all have come, since it would hold a thread while it
  // waited.
  core::ByteQueue upload;
  size_t bytes = 0;
  std::string signature;
  for (bool first = true;; first = false) {
    v1::ImportSessionRequest message;
    GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await stream.Read(message));
    if (!received) break;
    GRADUS_CO_RETURN_IF_ERROR(CheckKnownFields(message));
    if (first) {
      name.id = message.session_id();
      name.request_id = message.request_id();
    } else if (!message.session_id().empty() && message.session_id() != name.id) {
      co_return core::Error(core::kBadRequest, "only the first message may name the session");
    }
    GRADUS_CO_RETURN_IF_ERROR(co_await call.Hold(bytes += message.data().size()));
    // A file that is no export at all is refused at its first bytes.
    if (signature.size() < format::kSignatureBytes) {
      signature += message.data().substr(0, format::kSignatureBytes);
      if (signature.size() >= format::kSignatureBytes)
        GRADUS_CO_RETURN_IF_ERROR(format::CheckSignature(signature).status());
    }
    upload.Add(message.data());
  }
  GRADUS_CO_RETURN_IF_ERROR(co_await stream.CheckClientIsThere());
  const core::ByteSource source = upload.Source();
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session,
                             co_await session::Import(call.sessions, name, source));
  GRADUS_CO_ASSIGN_OR_RETURN(*response.mutable_session(), co_await session->Describe());
  co_return absl::OkStatus();
}

}  // namespace gradus::rpc
