// All but the steps, which are in stepping.cc.

#include "gradus/server/session/session.h"

namespace gradus::session {

absl::Status Session::Create(const std::string& request_id, size_t bytes,
                             absl::FunctionRef<absl::StatusOr<Ledger>()> make,
                             absl::FunctionRef<absl::Status(const Ledger&)> accept) {
  const Lock lock(mutex_);
  absl::Status status = replica_.Open("");
  if (absl::IsNotFound(status)) {
    GRADUS_RETURN_IF_ERROR(replica_.Reserve(bytes));
    absl::StatusOr<Ledger> ledger = make();
    status = ledger.ok() ? replica_.Create(std::make_unique<Ledger>(*std::move(ledger)), request_id)
                         : ledger.status();
    if (status.ok()) return status;
    replica_.Unload();
    if (absl::IsAlreadyExists(status))
      status = replica_.Open("");  // Another server got there first.
  }
  return status.ok() ? accept(replica_.ledger()) : status;
}

absl::StatusOr<Info> Session::Update(std::string_view uid, Edit edit) {
  const Lock lock(mutex_);
  GRADUS_RETURN_IF_ERROR(replica_.Open(uid));
  const Ledger& ledger = replica_.ledger();
  GRADUS_ASSIGN_OR_RETURN(const Settings settings, edit(ledger.settings()));
  GRADUS_ASSIGN_OR_RETURN(Pending pending, ledger.PrepareUpdate(settings));
  GRADUS_RETURN_IF_ERROR(replica_.Reserve(ledger.DescribeAfter(pending, 0).footprint));
  GRADUS_RETURN_IF_ERROR(Commit(std::move(pending)));
  return ledger.Describe();
}

absl::Status Session::Commit(Pending pending) {
  GRADUS_RETURN_IF_ERROR(replica_.Commit(std::move(pending)));
  round_.Follow(replica_.ledger());
  changed_.notify_all();
  return absl::OkStatus();
}

absl::Status Session::Delete(const std::string& uid) {
  const Lock lock(mutex_);
  GRADUS_RETURN_IF_ERROR(replica_.Delete(uid));
  round_.Clear();
  changed_.notify_all();
  return absl::OkStatus();
}

void Session::AwaitChange(uint64_t revision) {
  Lock lock(mutex_);
  changed_.wait_for(lock, kBetweenLooks, [&] {
    return residence() != Residence::kAbsent && replica_.ledger().revision() != revision;
  });
}

std::optional<Info> Session::DescribeIfEphemeral() {
  const Lock lock(mutex_);
  if (residence() != Residence::kEphemeral) return std::nullopt;
  return replica_.ledger().Describe();
}

void Session::DeleteIfExpired(Micros now) {
  if (const Lock lock(mutex_, std::try_to_lock); lock) replica_.DeleteIfExpired(now);
}

void Session::UnloadIfIdle() {
  const Lock lock(mutex_, std::try_to_lock);
  if (!lock || residence() != Residence::kDurable || !round_.empty()) return;
  replica_.Snapshot();  // A clean stop leaves no log, of loaded sessions or of others.
  replica_.Unload();
}

void Session::Snapshot() {
  const Lock lock(mutex_);
  replica_.Snapshot();
}

}  // namespace gradus::session
