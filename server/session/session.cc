#include "gradus/server/session/session.h"

#include <spdlog/spdlog.h>

namespace gradus::session {
namespace {

// A tenth late, so that most reads need not write a new expiry to the store.
std::optional<Micros> Expiry(const Keeping& keeping, Micros now) {
  return keeping.ttl ? std::optional(now + *keeping.ttl + *keeping.ttl / 10) : std::nullopt;
}

absl::Status CheckUid(std::string_view id, std::string_view actual, std::string_view asked) {
  if (asked.empty() || asked == actual) return absl::OkStatus();
  return core::Error(kOtherSession,
                     "session {} has uid {}, not {}: it was deleted and its id used again",
                     core::Quote(id), core::Quote(actual), core::Quote(asked));
}

}  // namespace

absl::StatusOr<StepResult> Session::Step(std::string_view uid, uint64_t step,
                                         core::Evaluation evaluation) {
  const std::lock_guard lock(mutex_);
  GRADUS_RETURN_IF_ERROR(Open(uid));
  GRADUS_ASSIGN_OR_RETURN(auto pending, ledger_->PrepareStep(step, std::move(evaluation)));
  const bool replayed = !pending;
  if (pending) GRADUS_RETURN_IF_ERROR(Commit(*std::move(pending)));
  return StepResult{ledger_->run().Ask(), ledger_->run().progress(), replayed};
}

absl::StatusOr<Info> Session::Update(std::string_view uid, Edit edit) {
  const std::lock_guard lock(mutex_);
  GRADUS_RETURN_IF_ERROR(Open(uid));
  GRADUS_ASSIGN_OR_RETURN(const Settings settings, edit(ledger_->settings()));
  GRADUS_ASSIGN_OR_RETURN(Pending pending, ledger_->PrepareUpdate(settings));
  growing_ = true;
  const absl::Status reserved = memory_.Reserve(ledger_->DescribeAfter(pending, 0).footprint);
  growing_ = false;
  GRADUS_RETURN_IF_ERROR(reserved);
  GRADUS_RETURN_IF_ERROR(Commit(std::move(pending)));
  return ledger_->Describe();
}

absl::Status Session::Commit(Pending pending) {
  const Micros now = last_used_;
  const auto* update = std::get_if<PendingUpdate>(&pending);
  const Keeping keeping = update != nullptr ? update->keeping : ledger_->keeping();
  expires_ = Expiry(keeping, now);
  if (!keeping.ephemeral) {
    if (absl::Status stored = journal_.Append(*ledger_, pending, now, expires_); !stored.ok()) {
      spdlog::error("session {}: {}", id_, core::Message(stored));
      Hold(std::nullopt);  // Only the store knows whether the commit happened.
      return stored;
    }
  }
  ledger_->Apply(std::move(pending), now);
  memory_.Set(ledger_->footprint());
  changed_.notify_all();
  if (!keeping.ephemeral && journal_.LogIsLong()) journal_.Snapshot(*ledger_);
  return absl::OkStatus();
}

absl::Status Session::Create(const std::string& request_id, size_t bytes,
                             absl::FunctionRef<absl::StatusOr<Ledger>()> make,
                             absl::FunctionRef<absl::Status(const Ledger&)> accept) {
  const std::lock_guard lock(mutex_);
  if (const absl::Status opened = Open(""); !absl::IsNotFound(opened)) {
    GRADUS_RETURN_IF_ERROR(opened);
    return accept(*ledger_);
  }
  GRADUS_RETURN_IF_ERROR(memory_.Reserve(bytes));
  absl::StatusOr<Ledger> ledger = make();
  absl::Status status = ledger.status();
  if (status.ok()) {
    ledger->Name(id_, request_id);
    last_used_ = Now();
    expires_ = Expiry(ledger->keeping(), last_used_);
    if (!ledger->keeping().ephemeral) status = journal_.Create(*ledger, expires_);
  }
  Hold(status.ok() ? std::optional(*std::move(ledger)) : std::nullopt);
  if (status.ok()) spdlog::debug("created session {}", id_);
  return status;
}

absl::Status Session::Delete(const std::string& uid) {
  const std::lock_guard lock(mutex_);
  // Without loading it: a session that is damaged, or too large for memory, can still be deleted.
  if (ledger_) {
    GRADUS_RETURN_IF_ERROR(CheckUid(id_, ledger_->uid(), uid));
  } else if (!uid.empty()) {
    GRADUS_ASSIGN_OR_RETURN(const store::Head head, store_.ReadHead(id_));
    GRADUS_RETURN_IF_ERROR(CheckUid(id_, head.uid, uid));
  }
  return Remove();
}

absl::Status Session::Remove() {
  const bool ephemeral = residence_ == Residence::kEphemeral;
  const std::string uid = ledger_ ? ledger_->uid() : "";
  Hold(std::nullopt);
  if (!ephemeral) GRADUS_RETURN_IF_ERROR(store_.Delete(id_, uid));
  spdlog::debug("deleted session {}", id_);
  return absl::OkStatus();
}

absl::Status Session::Load(std::string_view uid) {
  if (ledger_) return CheckUid(id_, ledger_->uid(), uid);
  GRADUS_ASSIGN_OR_RETURN(const store::Head head, store_.ReadHead(id_));
  GRADUS_RETURN_IF_ERROR(CheckUid(id_, head.uid, uid));
  GRADUS_ASSIGN_OR_RETURN(const Info info, Journal::Summary(head));
  GRADUS_RETURN_IF_ERROR(memory_.Reserve(info.footprint));
  absl::StatusOr<Ledger> ledger = journal_.Recover(head);
  if (!ledger.ok()) {
    spdlog::error("cannot load session {}: {}", id_, core::Message(ledger.status()));
    Hold(std::nullopt);
    return ledger.status();
  }
  expires_ = head.expires;
  Hold(*std::move(ledger));
  return absl::OkStatus();
}

absl::Status Session::Open(std::string_view uid) {
  GRADUS_RETURN_IF_ERROR(Load(uid));
  const Micros now = Now();
  last_used_ = now;
  const Keeping& keeping = ledger_->keeping();
  if (keeping.ttl && expires_ < now + *keeping.ttl) {
    expires_ = Expiry(keeping, now);
    // A read should work on a full disk. While the session is loaded, `expires_` governs.
    if (!keeping.ephemeral) store_.SetExpiry(ledger_->uid(), expires_.value_or(0)).IgnoreError();
  }
  return absl::OkStatus();
}

void Session::Hold(std::optional<Ledger> ledger) {
  ledger_ = std::move(ledger);
  memory_.Set(ledger_ ? ledger_->footprint() : 0);
  if (ledger_) {
    residence_ = ledger_->keeping().ephemeral ? Residence::kEphemeral : Residence::kDurable;
  } else {
    residence_ = Residence::kAbsent;
  }
}

void Session::AwaitChange(uint64_t revision, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return ledger_ && ledger_->revision() != revision; });
}

std::optional<Info> Session::DescribeIfEphemeral() {
  const std::lock_guard lock(mutex_);
  if (residence_ != Residence::kEphemeral) return std::nullopt;
  return ledger_->Describe();
}

void Session::DeleteIfExpired(Micros now) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;  // In use, then.
  if (!ledger_) expires_ = store_.ReadHead(id_).value_or(store::Head{}).expires;
  if (expires_ && *expires_ < now && Remove().ok()) {
    spdlog::info("deleted session {}: unused for longer than its ttl", id_);
  }
}

void Session::UnloadIfIdle() {
  if (growing_) return;  // The lock may be this very thread's.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || residence_ != Residence::kDurable) return;
  journal_.Snapshot(*ledger_);  // A clean stop leaves no log, of loaded sessions or of others.
  Hold(std::nullopt);
}

void Session::Snapshot() {
  const std::lock_guard lock(mutex_);
  if (residence_ == Residence::kDurable) journal_.Snapshot(*ledger_);
}

}  // namespace gradus::session
