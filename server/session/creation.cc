#include "gradus/server/session/creation.h"

#include <absl/random/random.h>

#include "gradus/core/base/digest.h"
#include "gradus/core/format/snapshot.h"

namespace gradus::session {
namespace {

using Handle = SessionTable::Handle;

absl::StatusOr<Handle> FindPlace(SessionTable& table, const NewSession& name) {
  GRADUS_RETURN_IF_ERROR(CheckRequestId(name.request_id));
  if (!name.id.empty()) return table.Find({name.tenant, name.id});
  // The id comes from the request id where there is one, so that a retry comes to the same place.
  const uint64_t number =
      name.request_id.empty() ? absl::BitGen()() : core::Digest(name.request_id);
  return table.Find({name.tenant, fmt::format("s-{:016x}", number)});
}

// A table's rounds are not checked, since their size depends on the rows that the workers name.
absl::Status CheckRoundFits(const Limits& limits, const core::Spec& spec, const Policy& policy,
                            size_t dimension) {
  if (!policy.has_rounds() || spec.row_size > 0) return absl::OkStatus();
  // A round stays open for all of its workers, even once it has a quorum.
  const uint32_t workers = policy.workers.value_or(Workers()).count;
  const size_t gradient = dimension * core::SizeOf(spec.data_type);
  const size_t bytes = core::PeakBytes(spec, dimension) + workers * gradient;
  if (bytes <= limits.memory_bytes) return absl::OkStatus();
  return core::Error(
      core::kOverLimit,
      "the session with a round of {} workers needs {} bytes of memory; the server's "
      "limit is {} (--memory)",
      workers, bytes, limits.memory_bytes);
}

absl::Status CheckRoomForOneMore(SessionTable& table) {
  GRADUS_ASSIGN_OR_RETURN(const uint64_t count, table.Count());
  if (count < table.limits().max_sessions) return absl::OkStatus();
  return core::Error(core::kOverLimit,
                     "the server has {} sessions, which is its limit (--max-sessions)", count);
}

bool IsRepeat(const NewSession& name, const SessionState& existing) {
  return !name.request_id.empty() && name.request_id == existing.request_id();
}

absl::Status Taken(const SessionState& existing, std::string_view more = "") {
  return core::Error(store::kIdTaken, "session {} already exists{}", core::Quote(existing.id()),
                     more);
}

async::Task<absl::Status> CopyPast(NextRecord next, PastWriter& past) {
  while (true) {
    GRADUS_CO_ASSIGN_OR_RETURN(std::optional<store::NamedRecord> record, co_await next());
    if (!record) co_return co_await past.Flush();
    if (record->revision > past.revision()) co_return core::Damaged("its past goes on beyond it");
    GRADUS_CO_RETURN_IF_ERROR(co_await past.Add(*std::move(record)));
  }
}

Created KeepCopy(SessionTable& table, const NewSession& name, const SessionState& state,
                 PastWriter& past, NextRecord next) {
  GRADUS_CO_RETURN_IF_ERROR(CheckDimension(table.limits(), state.run().dimension()));
  GRADUS_CO_RETURN_IF_ERROR(
      CheckRoundFits(table.limits(), state.run().spec(), state.policy(), state.run().dimension()));
  GRADUS_CO_ASSIGN_OR_RETURN(Handle session, FindPlace(table, name));
  const auto make = [&]() -> absl::StatusOr<SessionState> {
    GRADUS_RETURN_IF_ERROR(CheckRoomForOneMore(table));
    return state;
  };
  const auto accept = [&](const SessionState& existing) {
    return IsRepeat(name, existing) ? absl::OkStatus() : Taken(existing);
  };
  absl::Status status;
  if (past.is_wanted()) {
    // A past can be large, so it is not copied for an id that is taken.
    const absl::StatusOr<SessionState> existing = co_await session->Copy();
    if (existing.ok() && !IsRepeat(name, *existing)) co_return Taken(*existing);
    status = co_await CopyPast(next, past);
  }
  if (status.ok()) {
    status = co_await session->Create(name.request_id, state.footprint(), make, accept,
                                      past.is_wanted() ? &past : nullptr);
  }
  co_await past.DropIfUnclaimed();
  GRADUS_CO_RETURN_IF_ERROR(status);
  co_return std::move(session);
}

async::Task<absl::StatusOr<std::optional<store::NamedRecord>>> ReadNext(
    SessionTable& table, std::optional<PastReader>& reader, size_t bytes) {
  co_await table.scheduler().IoFor(bytes);
  co_return reader ? reader->Next() : std::nullopt;
}

core::Vector StartOf(const Creation& creation, const core::Spec& spec) {
  return creation.start.empty() ? core::Vector::Filled(spec.data_type, creation.dimension, 0)
                                : creation.start;
}

absl::Status CheckResumable(const SessionState& existing, const Creation& creation,
                            const core::Spec& spec) {
  if (!creation.resume && !IsRepeat(creation.name, existing))
    return Taken(existing, "; resume it, delete it or choose another id");
  // No memory is reserved here, so nothing larger than what exists may be built for the comparison.
  const size_t dimension = existing.run().dimension();
  const std::string difference =
      creation.dimension == dimension
          ? existing.origin().Difference(creation.settings, spec, StartOf(creation, spec))
          : fmt::format("it was created with dimension {}, and this request has {}", dimension,
                        creation.dimension);
  if (difference.empty()) return absl::OkStatus();
  return Taken(existing, " and cannot be resumed: " + difference);
}

}  // namespace

absl::Status CheckDimension(const Limits& limits, size_t dimension) {
  if (dimension <= limits.max_dimension) return absl::OkStatus();
  return core::Error(core::kOverLimit,
                     "dimension is {}; the server's limit is {} (--max-dimension)", dimension,
                     limits.max_dimension);
}

absl::Status CheckRequestId(const std::string& request_id, std::string_view field) {
  constexpr size_t kLongestRequestId = 128;
  if (request_id.size() <= kLongestRequestId) return absl::OkStatus();
  return core::Error(core::kBadRequest, "{} has {} bytes; the most is {}", field, request_id.size(),
                     kLongestRequestId);
}

Created Create(SessionTable& table, const Creation& creation) {
  const Settings& settings = creation.settings;
  if (creation.resume && creation.name.id.empty())
    co_return core::Error(core::kBadRequest, "resume needs a session_id to find the session by");
  GRADUS_CO_RETURN_IF_ERROR(CheckDimension(table.limits(), creation.dimension));
  GRADUS_CO_ASSIGN_OR_RETURN(const core::Spec spec,
                             core::Resolve(settings.spec, creation.dimension));
  GRADUS_CO_RETURN_IF_ERROR(CheckPolicy(settings.policy, spec));
  GRADUS_CO_RETURN_IF_ERROR(
      CheckRoundFits(table.limits(), spec, settings.policy, creation.dimension));
  GRADUS_CO_ASSIGN_OR_RETURN(Handle session, FindPlace(table, creation.name));

  const auto make = [&]() -> absl::StatusOr<SessionState> {
    GRADUS_RETURN_IF_ERROR(CheckRoomForOneMore(table));
    const core::Vector start = StartOf(creation, spec);
    GRADUS_ASSIGN_OR_RETURN(core::Run run, core::Run::Start(spec, start));
    return SessionState(std::move(run), settings.policy, Origin(settings, spec, start));
  };
  // A rerun of the same script leaves alone any stop rules that an update has set since.
  std::optional<std::string> uid_to_update;
  const auto accept = [&](const SessionState& existing) {
    if (spec.stop != existing.origin().stop() && !IsRepeat(creation.name, existing))
      uid_to_update = existing.uid();
    return CheckResumable(existing, creation, spec);
  };
  const size_t bytes = core::PeakBytes(spec, creation.dimension);
  GRADUS_CO_RETURN_IF_ERROR(
      co_await session->Create(creation.name.request_id, bytes, make, accept));

  if (uid_to_update) {
    const auto edit = [&](Settings edited) {
      edited.spec.stop = spec.stop;
      return edited;
    };
    const absl::StatusOr<v1::Session> updated =
        co_await session->Update(*uid_to_update, Edit{edit}, /*is_resume=*/true);
    GRADUS_CO_RETURN_IF_ERROR(updated.status());
  }
  co_return std::move(session);
}

Created Fork(SessionTable& table, const Timeline& timeline, std::optional<uint64_t> at_step,
             const NewSession& name, Edit edit) {
  const size_t bytes = timeline.now.footprint();
  co_await table.scheduler().IoFor(bytes);
  GRADUS_CO_ASSIGN_OR_RETURN(SessionState copy,
                             at_step ? StateAtStep(timeline, *at_step) : timeline.now);
  GRADUS_CO_ASSIGN_OR_RETURN(PendingUpdate update, edit.Prepare(copy));
  PastWriter past(table.store(), copy, update.policy);
  copy.Apply(std::move(update), Now());
  std::optional<PastReader> reader;
  if (past.is_wanted()) reader.emplace(*timeline.records, past.past(), past.revision());
  const auto next = [&] { return ReadNext(table, reader, bytes); };
  co_return co_await KeepCopy(table, name, copy, past, next);
}

Created Import(SessionTable& table, const NewSession& name, const core::ByteSource& source,
               NextRecord next) {
  co_await table.scheduler().compute.Enter();
  GRADUS_CO_ASSIGN_OR_RETURN(const format::Decoder decoder, format::ReadExport(source));
  GRADUS_CO_ASSIGN_OR_RETURN(SessionState state, SessionState::Read(decoder));
  if (!decoder.header().past_follows()) state.ForgetPast();
  PastWriter past(table.store(), state, state.policy());
  // A past that there is no room for is read all the same, so that a damaged export is refused.
  for (bool skips = decoder.header().past_follows() && !past.is_wanted(); skips;) {
    GRADUS_CO_ASSIGN_OR_RETURN(const std::optional<store::NamedRecord> record, co_await next());
    skips = record.has_value();
  }
  co_return co_await KeepCopy(table, name, state, past, next);
}

}  // namespace gradus::session
