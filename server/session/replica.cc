#include "gradus/server/session/replica.h"

#include <spdlog/spdlog.h>

namespace gradus::session {
namespace {

// A tenth late, so that most reads need not write a new expiry to the store.
std::optional<Micros> Expiry(const Policy& policy, Micros now) {
  return policy.ttl ? std::optional(now + *policy.ttl + *policy.ttl / 10) : std::nullopt;
}

}  // namespace

absl::Status Replica::Open(std::string_view uid, bool on_trust) {
  if (!ledger_ || doubtful_ || (store_.shared() && !on_trust)) GRADUS_RETURN_IF_ERROR(Sync(uid));
  GRADUS_RETURN_IF_ERROR(CheckUid(ledger_->uid(), uid));
  const Micros now = Now();
  last_used_ = now;
  const Policy& policy = ledger_->policy();
  if (policy.ttl && expires_ < now + *policy.ttl) {
    expires_ = Expiry(policy, now);
    // A read should work on a full disk. While the session is loaded, `expires_` protects it.
    if (!policy.ephemeral) store_.Postpone(ledger_->uid(), expires_.value_or(0)).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status Replica::Sync(std::string_view uid) {
  absl::Status fault;
  std::optional<uint64_t> tried;
  while (true) {
    const absl::StatusOr<store::Head> head = store_.ReadHead(name_);
    if (!head.ok() && !absl::IsUnavailable(head.status())) Unload();
    GRADUS_RETURN_IF_ERROR(head.status());
    GRADUS_RETURN_IF_ERROR(CheckUid(head->uid, uid));
    // Records vanish when another server takes a snapshot. Only if none has are they lost.
    const uint64_t version = head->Stamp() + head->snapshot_revision;
    if (std::exchange(tried, version) == version) break;

    GRADUS_ASSIGN_OR_RETURN(const Info info, Journal::Summary(*head));
    GRADUS_RETURN_IF_ERROR(memory_.Reserve(info.footprint));
    fault = journal_.Recover(*head, ledger_);
    expires_ = head->expires;
    Hold(std::move(ledger_));
    if (fault.ok()) return fault;
    if (!absl::IsDataLoss(fault)) break;
  }
  spdlog::error("cannot load session {}: {}", name_.id, core::Message(fault));
  return fault;
}

absl::Status Replica::Create(std::unique_ptr<Ledger> ledger, const std::string& request_id) {
  if (ledger->policy().ephemeral && store_.shared()) {
    return core::Error(
        core::kBadSetting,
        "ephemeral sessions are refused on PostgreSQL: other replicas could not serve them");
  }
  ledger->Name(name_.id, request_id);
  last_used_ = Now();
  expires_ = Expiry(ledger->policy(), last_used_);
  if (!ledger->policy().ephemeral) GRADUS_RETURN_IF_ERROR(journal_.Create(*ledger, expires_));
  Hold(std::move(ledger));
  spdlog::debug("created session {}", name_.id);
  return absl::OkStatus();
}

absl::Status Replica::Commit(Pending pending) {
  const auto* update = std::get_if<PendingUpdate>(&pending);
  const auto expires = Expiry(update != nullptr ? update->policy : ledger_->policy(), last_used_);
  if (!ledger_->policy().ephemeral) {
    const store::Commit commit = journal_.Stage(*ledger_, pending, last_used_, expires);
    doubtful_ = true;  // Until the ledger has caught up, whatever may interrupt that.
    journal_.MoveTo(commit.from_stamp);
    if (absl::Status stored = store_.Append({&commit, 1}); !stored.ok()) {
      if (core::ReasonName(stored) != store::kHeadMoved.name)
        spdlog::error("session {}: {}", name_.id, core::Message(stored));
      return stored;
    }
    journal_.MoveTo(commit.head.Stamp());
  }
  expires_ = expires;
  ledger_->Apply(std::move(pending), last_used_);
  doubtful_ = false;
  Settle(true);
  SnapshotIfDue();
  return absl::OkStatus();
}

void Replica::Stage(Pending pending, std::vector<store::Commit>& commits) {
  expires_ = Expiry(ledger_->policy(), last_used_);
  if (!ledger_->policy().ephemeral)
    commits.push_back(journal_.Stage(*ledger_, pending, last_used_, expires_));
  ledger_->Apply(std::move(pending), last_used_);
}

void Replica::Settle(bool stored) {
  if (!stored && residence_ == Residence::kDurable) Unload();
  if (ledger_) memory_.Set(ledger_->footprint());
}

void Replica::SnapshotIfDue() {
  if (journal_.LogIsLong()) Snapshot();
}

absl::Status Replica::Delete(const std::string& uid) {
  // Without loading it: a session that is damaged, or too large for memory, can still be deleted.
  if (residence_ == Residence::kEphemeral) {
    GRADUS_RETURN_IF_ERROR(CheckUid(ledger_->uid(), uid));
  } else {
    if (!uid.empty()) {
      GRADUS_ASSIGN_OR_RETURN(const store::Head head, store_.ReadHead(name_));
      GRADUS_RETURN_IF_ERROR(CheckUid(head.uid, uid));
    }
    Unload();
    GRADUS_RETURN_IF_ERROR(store_.Delete(name_, uid));
  }
  Unload();
  spdlog::debug("deleted session {}", name_.id);
  return absl::OkStatus();
}

void Replica::DeleteIfExpired(Micros now) {
  if (ledger_ && expires_ >= now) return;
  if (residence_ == Residence::kEphemeral ? !expires_ : !store_.Delete(name_, "", now).ok()) return;
  Unload();
  spdlog::info("deleted session {}: unused for longer than its ttl", name_.id);
}

void Replica::Snapshot() {
  if (residence_ == Residence::kDurable) journal_.Snapshot(*ledger_);
}

absl::Status Replica::CheckUid(std::string_view actual, std::string_view asked) const {
  if (asked.empty() || asked == actual) return absl::OkStatus();
  return core::Error(kOtherSession,
                     "session {} has uid {}, not {}: it was deleted and its id used again",
                     core::Quote(name_.id), core::Quote(actual), core::Quote(asked));
}

void Replica::Hold(std::unique_ptr<Ledger> ledger) {
  ledger_ = std::move(ledger);
  doubtful_ = false;
  memory_.Set(ledger_ ? ledger_->footprint() : 0);
  if (ledger_) {
    residence_ = ledger_->policy().ephemeral ? Residence::kEphemeral : Residence::kDurable;
  } else {
    residence_ = Residence::kAbsent;
  }
}

}  // namespace gradus::session
