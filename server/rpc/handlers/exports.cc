// The calls that take a session out of the server as bytes, and back in.

#include <cstring>

#include "gradus/core/format/snapshot.h"
#include "gradus/server/rpc/convert/messages.h"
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

// Sends bytes in pieces of about one size, however they are cut.
class ExportWriter {
 public:
  explicit ExportWriter(Stream& stream) : stream_(stream) {}

  Handled Write(std::vector<std::string_view> parts) {
    constexpr size_t kPieceBytes = 1'000'000;
    std::string& data = *piece_.mutable_data();
    for (std::string_view part : parts) {
      while (!part.empty()) {
        const std::string_view taken = part.substr(0, kPieceBytes - data.size());
        data += taken;
        part.remove_prefix(taken.size());
        if (data.size() == kPieceBytes) GRADUS_CO_RETURN_IF_ERROR(co_await Flush());
      }
    }
    co_return absl::OkStatus();
  }

  Handled Flush() {
    if (!piece_.data().empty()) GRADUS_CO_RETURN_IF_ERROR(co_await stream_.Write(piece_));
    piece_.mutable_data()->clear();
    co_return absl::OkStatus();
  }

 private:
  Stream& stream_;
  v1::ExportSessionResponse piece_;
};

Handled ExportPast(const Call& call, const session::Timeline& timeline, ExportWriter& out) {
  session::PastReader reader(*timeline.records, timeline.now.past(), timeline.now.revision());
  for (uint64_t checksum = 0;;) {
    co_await call.sessions.scheduler().IoFor(timeline.now.footprint());
    GRADUS_CO_ASSIGN_OR_RETURN(const std::optional<store::NamedRecord> named, reader.Next());
    const store::Record record = named ? named->record : store::Record();
    session::FrameFront front{named ? 1 + static_cast<uint64_t>(named->kind) : 0,
                              named ? named->revision : 0, record.header.size(),
                              record.payload_size()};
    checksum = front.checksum = front.ChecksumWith(record.header, checksum);
    std::vector<std::string_view> parts{front.bytes(), record.header};
    parts.insert(parts.end(), record.payload.begin(), record.payload.end());
    GRADUS_CO_RETURN_IF_ERROR(co_await out.Write(std::move(parts)));
    if (!named) co_return absl::OkStatus();
  }
}

// An export on its way in. Its snapshot is gathered whole before it is decoded, since a decoder
// that waited would hold a thread. The records of its past then come one at a time.
class ImportReader {
 public:
  ImportReader(const Call& call, Stream& stream) : call_(call), stream_(stream) {}

  const session::NewSession& name() const { return name_; }

  Handled ReadSnapshot(core::ByteQueue& out) {
    std::string start;
    size_t size = format::kSignatureBytes;
    // A file that is no export at all is refused at its first bytes.
    GRADUS_CO_RETURN_IF_ERROR(co_await Append(size, start));
    GRADUS_CO_RETURN_IF_ERROR(format::CheckSignature(start).status());
    for (int part = 0; part < 2 && (size = format::SnapshotBytes(start)) != SIZE_MAX; ++part)
      GRADUS_CO_RETURN_IF_ERROR(co_await Append(size - start.size(), start));
    size = std::max(format::SnapshotBytes(start), start.size());
    out.Add(start);
    for (held_ = start.size(); held_ < size;) {
      GRADUS_CO_ASSIGN_OR_RETURN(const std::string_view piece, co_await Take(size - held_));
      if (piece.empty()) break;
      GRADUS_CO_RETURN_IF_ERROR(co_await call_.Hold(held_ += piece.size()));
      out.Add(piece);
    }
    co_return absl::OkStatus();
  }

  async::Task<absl::StatusOr<std::optional<store::NamedRecord>>> ReadRecord() {
    constexpr uint64_t kLongestHeader = 16 << 20;
    std::string bytes;
    session::FrameFront front;
    GRADUS_CO_RETURN_IF_ERROR(co_await Append(sizeof front, bytes));
    if (bytes.size() < sizeof front) co_return core::Damaged("it is cut short");
    std::memcpy(&front, bytes.data(), sizeof front);
    std::string header;
    GRADUS_CO_RETURN_IF_ERROR(
        co_await Append(std::min(front.header_bytes, kLongestHeader), header));
    const uint64_t previous = std::exchange(checksum_, front.checksum);
    if (front.ChecksumWith(header, previous) != front.checksum || front.kind > 2)
      co_return core::Damaged("the checksum of a record does not match, or it is cut short");
    if (front.kind == 0) {
      GRADUS_CO_ASSIGN_OR_RETURN(const std::string_view extra, co_await Take(1));
      if (!extra.empty()) co_return core::Damaged("more follows its end");
      co_return std::nullopt;
    }
    // An entry follows the record before it, and a snapshot may be at the same revision as an
    // entry.
    const std::pair place(front.revision, front.kind == 1);
    if (last_place_ && place <= *last_place_)
      co_return core::Damaged("its records are out of order");
    last_place_ = place;
    std::string payload;
    GRADUS_CO_RETURN_IF_ERROR(co_await Append(front.payload_bytes, payload));
    co_await call_.ComputeIfLarge(payload.size());
    GRADUS_CO_ASSIGN_OR_RETURN(store::Record record,
                               session::CheckedRecord(std::move(header), std::move(payload)));
    co_return store::NamedRecord{static_cast<store::RecordKind>(front.kind - 1), front.revision,
                                 std::move(record)};
  }

 private:
  // Gives up to `most` of the next bytes, and none only at the end.
  async::Task<absl::StatusOr<std::string_view>> Take(size_t most) {
    while (rest_.empty() && !has_ended_) {
      message_.Clear();
      GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await stream_.Read(message_));
      has_ended_ = !received;
      if (has_ended_) GRADUS_CO_RETURN_IF_ERROR(co_await stream_.CheckClientIsThere());
      GRADUS_CO_RETURN_IF_ERROR(CheckKnownFields(message_));
      if (!std::exchange(has_begun_, true)) {
        name_ = {call_.tenant, message_.session_id(), message_.request_id()};
      } else if (!message_.session_id().empty() && message_.session_id() != name_.id) {
        co_return core::Error(core::kBadRequest, "only the first message may name the session");
      }
      rest_ = message_.data();
    }
    const std::string_view taken = rest_.substr(0, most);
    rest_.remove_prefix(taken.size());
    co_return taken;
  }

  // It adds fewer only at the end.
  Handled Append(size_t count, std::string& out) {
    while (count > 0) {
      GRADUS_CO_ASSIGN_OR_RETURN(const std::string_view piece, co_await Take(count));
      if (piece.empty()) break;
      GRADUS_CO_RETURN_IF_ERROR(co_await call_.Hold(std::max(held_, out.size() + piece.size())));
      out += piece;
      count -= piece.size();
    }
    co_return absl::OkStatus();
  }

  const Call& call_;
  Stream& stream_;
  session::NewSession name_;
  v1::ImportSessionRequest message_;
  std::string_view rest_;  // It is what is left of the message's data.
  bool has_begun_ = false;
  bool has_ended_ = false;
  size_t held_ = 0;
  uint64_t checksum_ = 0;
  std::optional<std::pair<uint64_t, bool>> last_place_;
};

}  // namespace

Handled ExportSession(const Call& call, const v1::ExportSessionRequest& request, Stream& stream) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  // The copy keeps its vectors alive as the session steps on, so there must be room for it first.
  GRADUS_CO_ASSIGN_OR_RETURN(const size_t bytes,
                             co_await SavedBytes(*session, request.session_uid()));
  // A session that is larger than the limit takes all of it, since any session must be able to
  // leave.
  GRADUS_CO_RETURN_IF_ERROR(co_await call.Hold(std::min(bytes, call.held.limit())));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Timeline timeline,
                             co_await session->ReadTimeline(request.session_uid()));
  const bool has_past = !timeline.now.past().empty();
  co_await call.ComputeIfLarge(timeline.now.footprint());
  format::Encoder encoder;
  timeline.now.Write(encoder);
  encoder.header().set_past_follows(has_past);
  const format::Record record = format::ToExport(encoder.Finish());

  ExportWriter out(stream);
  GRADUS_CO_RETURN_IF_ERROR(co_await out.Write(record.parts()));
  if (has_past) {
    const absl::Status status = co_await ExportPast(call, timeline, out);
    GRADUS_CO_RETURN_IF_ERROR(co_await session->ExplainLoss(timeline, status));
  }
  co_return co_await out.Flush();
}

Handled ImportSession(const Call& call, Stream& stream, v1::ImportSessionResponse& response) {
  ImportReader reader(call, stream);
  core::ByteQueue snapshot;
  GRADUS_CO_RETURN_IF_ERROR(co_await reader.ReadSnapshot(snapshot));
  const core::ByteSource source = snapshot.Source();
  const auto next = [&] { return reader.ReadRecord(); };
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session,
                             co_await session::Import(call.sessions, reader.name(), source, next));
  GRADUS_CO_ASSIGN_OR_RETURN(*response.mutable_session(), co_await session->Describe());
  co_return absl::OkStatus();
}

}  // namespace gradus::rpc
