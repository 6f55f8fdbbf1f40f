#include "gradus/server/session/persistence/session_cache.h"

#include <absl/cleanup/cleanup.h>
#include <absl/random/random.h>
#include <spdlog/spdlog.h>

#include "gradus/core/elementwise/rows.h"

namespace gradus::session {

Timestamp Now() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

std::string NewUid() {
  absl::BitGen random;
  return fmt::format("{:016x}{:016x}", random(), random());
}

// The expiry is a tenth late, so that most reads need not write a new one to the store.
std::optional<Timestamp> ExpiryAfter(const Policy& policy, Timestamp now) {
  if (!policy.ttl) return std::nullopt;
  return now + policy.ttl->count() + policy.ttl->count() / 10;
}

async::Task<absl::Status> SessionCache::Open(std::string_view uid, bool skip_head_check,
                                             bool may_wait) {
  if (!loaded_ || commit_unknown_ ||
      (store_.shared() && !(skip_head_check && (uid.empty() || uid == state().uid())))) {
    GRADUS_CO_RETURN_IF_ERROR(co_await Load(uid, may_wait));
  }
  GRADUS_CO_RETURN_IF_ERROR(CheckUid(state().uid(), uid));
  const Timestamp now = Now();
  last_used_ = now;
  const Policy& policy = state().policy();
  if (!policy.ttl || expires_ >= now + policy.ttl->count()) co_return absl::OkStatus();
  expires_ = ExpiryAfter(policy, now);
  if (!policy.ephemeral) {
    co_await store_.scheduler().io.Enter();
    // A read should work on a full disk. While the session is loaded, `expires_` protects it.
    store_.blocking().Postpone(state().store_uid(), expires_.value_or(0)).IgnoreError();
  }
  co_return absl::OkStatus();
}

async::Task<absl::Status> SessionCache::Load(std::string_view uid, bool may_wait) {
  // However this ends, the reserved memory is then what the session really takes.
  const absl::Cleanup account = [this] { CountMemory(); };
  absl::Status fault;
  std::optional<std::pair<uint64_t, uint64_t>> tried;
  do {
    co_await store_.scheduler().io.Enter();
    const absl::StatusOr<store::Head> head = store_.blocking().ReadHead(name_);
    if (!head.ok() && !absl::IsUnavailable(head.status())) Unload();
    GRADUS_CO_RETURN_IF_ERROR(head.status());
    GRADUS_CO_RETURN_IF_ERROR(CheckUid(head->uid, StoreUidOf(uid)));
    expires_ = head->expires;
    if (loaded_ && loaded_->log.head_checksum() == head->Checksum()) {
      commit_unknown_ = false;
      co_return absl::OkStatus();
    }
    // Records vanish when a snapshot replaces them. They are lost only if the head has not changed.
    const std::pair version(head->Checksum(), head->snapshot_revision);
    if (std::exchange(tried, version) == version) break;

    const absl::StatusOr<format::proto::Summary> summary = ReadSummary(*head);
    fault = summary.status();
    if (!summary.ok()) break;
    GRADUS_CO_RETURN_IF_ERROR(
        co_await memory_.Reserve(summary->footprint() + round_bytes_, may_wait));
    co_await store_.scheduler().IoFor(summary->footprint());
    fault = CatchUpWith(*head);
    if (fault.ok()) co_return fault;
  } while (absl::IsDataLoss(fault));
  spdlog::error("cannot load session {}: {}", name_.id, core::Message(fault));
  co_return fault;
}

// Replays only the entries that this copy lacks if that is enough, and otherwise starts from the
// snapshot.
absl::Status SessionCache::CatchUpWith(const store::Head& head) {
  store::Store& store = store_.blocking();
  std::unique_ptr<Loaded> loaded = std::move(loaded_);
  residence_ = Residence::kAbsent;
  is_confirmed_ = false;
  const bool is_behind =
      loaded && loaded->state.store_uid() == head.uid && loaded->state.revision() < head.revision;
  if (!is_behind || !loaded->log.Replay(store, head, loaded->state).ok()) {
    loaded.reset();
    snapshot_size_ = {};
    SessionLog log;
    GRADUS_ASSIGN_OR_RETURN(SessionState state, log.ReadSnapshot(store, head));
    GRADUS_RETURN_IF_ERROR(log.Replay(store, head, state));
    loaded = std::make_unique<Loaded>(Loaded{std::move(state), std::move(log)});
  }
  Replace(std::move(loaded));
  return absl::OkStatus();
}

std::shared_ptr<const Records> SessionCache::records() const {
  if (state().policy().ephemeral) return loaded_->in_memory;
  return std::make_shared<StoredRecords>(store_.blocking(), state().store_uid());
}

async::ThreadPool::Hop SessionCache::ComputeIfLarge(const core::Evaluation& evaluation) const {
  // A sparse step passes over only its rows, unless a reader shares the tables and they must be
  // copied.
  constexpr size_t kPassesOverRows = 8;
  const core::Run& run = state().run();
  const bool only_rows = evaluation.rows && !core::SharesTables(run.state());
  return store_.scheduler().ComputeIfLarge(
      only_rows ? kPassesOverRows * evaluation.gradient.bytes().size() : run.peak_bytes());
}

async::Task<absl::Status> SessionCache::ConfirmDurable() {
  if (is_confirmed_ || !store_.shared()) co_return absl::OkStatus();
  co_await store_.scheduler().io.Enter();
  GRADUS_CO_RETURN_IF_ERROR(store_.blocking().ConfirmEarlierCommits());
  is_confirmed_ = true;
  co_return absl::OkStatus();
}

async::Task<absl::Status> SessionCache::ReserveForRound(size_t bytes) {
  GRADUS_CO_RETURN_IF_ERROR(co_await memory_.Reserve(state().footprint() + bytes));
  round_bytes_ = std::max(round_bytes_, bytes);
  co_return absl::OkStatus();
}

void SessionCache::CountMemory() noexcept {
  memory_.Set(round_bytes_ + (loaded_ ? state().footprint() : 0),
              /*pinned=*/loaded_ && state().policy().ephemeral);
}

void SessionCache::CountRound(size_t bytes) noexcept {
  if (std::exchange(round_bytes_, bytes) != bytes) CountMemory();
}

void SessionCache::Unload() noexcept {
  snapshot_size_ = {};
  Replace(nullptr);
}

void SessionCache::Replace(std::unique_ptr<Loaded> loaded) noexcept {
  loaded_ = std::move(loaded);
  commit_unknown_ = false;
  CountMemory();
  if (loaded_) {
    residence_ = state().policy().ephemeral ? Residence::kEphemeral : Residence::kDurable;
  } else {
    residence_ = Residence::kAbsent;
  }
}

absl::Status SessionCache::CheckUid(std::string_view actual, std::string_view asked) const {
  // A session whose uid has been lost to damage may well be the one that is asked for.
  if (asked.empty() || asked == actual || actual == store::UidForLost(name_))
    return absl::OkStatus();
  if (StoreUidOf(asked) == StoreUidOf(actual)) {
    return core::Error(kOtherSession,
                       "session {} has been rewound, and this call is from the abandoned branch; "
                       "open the session again",
                       core::Quote(name_.id));
  }
  return core::Error(kOtherSession,
                     "session {} has uid {}, not {}: it was deleted and its id used again",
                     core::Quote(name_.id), core::Quote(actual), core::Quote(asked));
}

async::Task<absl::Status> SessionCache::Delete(const std::string& uid) {
  if (residence_ == Residence::kEphemeral) {
    GRADUS_CO_RETURN_IF_ERROR(CheckUid(state().uid(), uid));
    Unload();
  } else {
    co_await store_.scheduler().io.Enter();
    // The store matches the uid too, so this is only to tell another session from none.
    const absl::StatusOr<store::Head> head = store_.blocking().ReadHead(name_);
    if (absl::IsUnavailable(head.status())) co_return head.status();
    if (head.ok()) {
      const absl::StatusOr<format::proto::Summary> summary = ReadSummary(*head);
      GRADUS_CO_RETURN_IF_ERROR(summary.ok() ? CheckUid(summary->session().uid(), uid)
                                             : CheckUid(head->uid, StoreUidOf(uid)));
    }
    Unload();
    GRADUS_CO_RETURN_IF_ERROR(
        store_.blocking().Delete(name_, head.ok() ? head->uid : StoreUidOf(uid)));
  }
  spdlog::debug("deleted session {}", name_.id);
  co_return absl::OkStatus();
}

async::Task<absl::Status> SessionCache::DeleteIfExpired(Timestamp now) {
  if (loaded_ && expires_ >= now) co_return absl::OkStatus();
  if (residence_ != Residence::kEphemeral) {
    co_await store_.scheduler().io.Enter();
    GRADUS_CO_RETURN_IF_ERROR(store_.blocking().Delete(name_, "", now));
  } else if (!expires_) {
    co_return absl::OkStatus();
  }
  Unload();
  spdlog::info("deleted session {}: unused for longer than its ttl", name_.id);
  co_return absl::OkStatus();
}

bool SessionCache::is_snapshot_under_way() const {
  return snapshot_size_.valid() &&
         snapshot_size_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void SessionCache::SnapshotInMemory(bool at_once) {
  auto& [state, log, records] = *loaded_;
  if (at_once || log.IsLong()) {
    store::Record snapshot = log.EncodeSnapshot(state);
    log.OnSnapshotBegun();
    log.OnSnapshotEnded(snapshot.size());
    records->Add(store::RecordKind::kSnapshot, state.revision(), std::move(snapshot));
  }
  records->DropBefore(state.past().marks().front().revision);
}

async::Task<> SessionCache::SnapshotIfDue(bool at_once) {
  if (!is_logged() || is_snapshot_under_way()) co_return;
  try {
    if (loaded_->in_memory) co_return SnapshotInMemory(at_once);
    if (snapshot_size_.valid()) loaded_->log.OnSnapshotEnded(snapshot_size_.get());
    if (!at_once && !loaded_->log.IsLong()) co_return;

    // The copy shares the state's vectors, so the session steps on while they are hashed and
    // written.
    auto size = std::make_shared<std::promise<size_t>>();
    std::function<void()> write = [&store = store_.blocking(), copy = *loaded_, size] {
      const auto& [state, log, in_memory] = copy;
      const Past& past = state.past();
      const store::Record snapshot = log.EncodeSnapshot(state);
      const absl::Status status =
          store.Compact(state.store_uid(), state.revision(), log.head_checksum(), snapshot,
                        past.empty() ? state.revision() : past.marks().front().revision);
      if (!status.ok() && !core::HasReason(status, store::kHeadMoved))
        spdlog::warn("no snapshot of session {}: {}", state.id(), core::Message(status));
      size->set_value(snapshot.size());
    };
    snapshot_size_ = std::exchange(size, nullptr)->get_future();
    loaded_->log.OnSnapshotBegun();
    co_await store_.RunSnapshot(state().footprint(), std::move(write));
  } catch (const std::exception& error) {
    spdlog::warn("no snapshot of session {}: {}", name_.id, error.what());
  }
}

}  // namespace gradus::session
