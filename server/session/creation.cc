#include "gradus/server/session/creation.h"

#include <absl/random/random.h>

#include "gradus/core/base/digest.h"

namespace gradus::session {
namespace {

using Handle = SessionTable::Handle;

absl::StatusOr<Handle> FindPlace(SessionTable& table, const NewSession& name) {
  constexpr size_t kLongestRequestId = 128;
  if (name.request_id.size() > kLongestRequestId) {
    return core::Error(core::kBadRequest, "request_id has {} bytes; the most is {}",
                       name.request_id.size(), kLongestRequestId);
  }
  if (!name.id.empty()) return table.Find({name.tenant, name.id});
  // From the request id where there is one, so that a retry comes to the same place.
  const uint64_t number =
      name.request_id.empty() ? absl::BitGen()() : core::Digest(name.request_id);
  return table.Find({name.tenant, fmt::format("s-{:016x}", number)});
}

absl::Status CheckDimension(const Limits& limits, size_t dimension) {
  if (dimension <= limits.max_dimension) return absl::OkStatus();
  return core::Error(core::kOverLimit,
                     "dimension is {}; the server's limit is {} (--max-dimension)", dimension,
                     limits.max_dimension);
}

absl::Status CheckRoomForOneMore(SessionTable& table) {
  GRADUS_ASSIGN_OR_RETURN(const uint64_t count, table.Count());
  if (count < table.limits().max_sessions) return absl::OkStatus();
  return core::Error(core::kOverLimit,
                     "the server has {} sessions, which is its limit (--max-sessions)", count);
}

bool IsRepeat(const NewSession& name, const Ledger& existing) {
  return !name.request_id.empty() && name.request_id == existing.request_id();
}

absl::Status Taken(const Ledger& existing, std::string_view more = "") {
  return core::Error(store::kIdTaken, "session {} already exists{}",
                     core::Quote(existing.Describe().id), more);
}

absl::StatusOr<Handle> KeepCopy(SessionTable& table, const NewSession& name, const Ledger& ledger) {
  GRADUS_RETURN_IF_ERROR(CheckDimension(table.limits(), ledger.run().dimension()));
  GRADUS_ASSIGN_OR_RETURN(Handle session, FindPlace(table, name));
  const auto make = [&]() -> absl::StatusOr<Ledger> {
    GRADUS_RETURN_IF_ERROR(CheckRoomForOneMore(table));
    return ledger;
  };
  const auto accept = [&](const Ledger& existing) {
    return IsRepeat(name, existing) ? absl::OkStatus() : Taken(existing);
  };
  GRADUS_RETURN_IF_ERROR(session->Create(name.request_id, ledger.footprint(), make, accept));
  return session;
}

}  // namespace

absl::StatusOr<Handle> Create(SessionTable& table, const Creation& creation) {
  const Settings& settings = creation.settings;
  if (creation.resume && creation.name.id.empty()) {
    return core::Error(core::kBadRequest, "resume needs a session_id to find the session by");
  }
  GRADUS_RETURN_IF_ERROR(CheckDimension(table.limits(), creation.dimension));

  GRADUS_ASSIGN_OR_RETURN(const core::Spec spec, core::Resolve(settings.spec, creation.dimension));
  GRADUS_RETURN_IF_ERROR(Check(settings.policy, spec));
  GRADUS_ASSIGN_OR_RETURN(Handle session, FindPlace(table, creation.name));

  // Not before it is known to fit.
  const auto start = [&] {
    return creation.start.empty() ? core::Vector::Filled(spec.data_type, creation.dimension, 0)
                                  : creation.start;
  };
  const auto make = [&]() -> absl::StatusOr<Ledger> {
    GRADUS_RETURN_IF_ERROR(CheckRoomForOneMore(table));
    const core::Vector point = start();
    GRADUS_ASSIGN_OR_RETURN(core::Run run, core::Run::Start(spec, point));
    return Ledger(std::move(run), settings.policy, Origin(settings, spec, point));
  };
  bool new_stop_rules = false;
  const auto accept = [&](const Ledger& existing) {
    if (!creation.resume && !IsRepeat(creation.name, existing)) {
      return Taken(existing, "; resume it, delete it or choose another id");
    }
    // No memory is reserved here, so nothing larger than what exists may be built to compare.
    const size_t dimension = existing.run().dimension();
    const std::string difference =
        creation.dimension == dimension
            ? existing.origin().Difference(Origin(settings, spec, start()))
            : fmt::format("it was created with dimension {}, and this request has {}", dimension,
                          creation.dimension);
    if (!difference.empty()) return Taken(existing, " and cannot be resumed: " + difference);
    new_stop_rules =
        spec.stop != existing.origin().stop() && spec.stop != existing.run().spec().stop;
    return absl::OkStatus();
  };
  GRADUS_RETURN_IF_ERROR(session->Create(creation.name.request_id,
                                         core::PeakBytes(spec, creation.dimension), make, accept));

  if (new_stop_rules) {
    GRADUS_RETURN_IF_ERROR(session
                               ->Update("",
                                        [&](Settings edited) {
                                          edited.spec.stop = spec.stop;
                                          return edited;
                                        })
                               .status());
  }
  return session;
}

absl::StatusOr<Handle> Fork(SessionTable& table, Session& parent, const NewSession& name,
                            Edit edit) {
  GRADUS_ASSIGN_OR_RETURN(Ledger copy,
                          parent.View("", [](const Ledger& ledger) { return ledger; }));
  GRADUS_ASSIGN_OR_RETURN(const Settings settings, edit(copy.settings()));
  GRADUS_ASSIGN_OR_RETURN(PendingUpdate update, copy.PrepareUpdate(settings));
  copy.Apply(std::move(update), Now());
  return KeepCopy(table, name, copy);
}

absl::StatusOr<Handle> Import(SessionTable& table, const NewSession& name,
                              const core::Reader::Source& source) {
  MemoryBudget::Share upload(table.transfers());
  size_t received = 0;
  core::Reader reader([&]() -> absl::StatusOr<std::string> {
    GRADUS_ASSIGN_OR_RETURN(std::string piece, source());
    GRADUS_RETURN_IF_ERROR(upload.Reserve(received += piece.size()));
    return piece;
  });
  GRADUS_ASSIGN_OR_RETURN(const Ledger ledger, Ledger::Load(reader));

  return KeepCopy(table, name, ledger);
}

}  // namespace gradus::session
