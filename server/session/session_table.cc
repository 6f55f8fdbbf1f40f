#include "gradus/server/session/session_table.h"

#include <absl/strings/ascii.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "gradus/core/linalg/threads.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::session {

bool IsPlainName(const std::string& text) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  return !text.empty() && text.size() <= 128 && std::ranges::all_of(text, allowed);
}

SessionTable::SessionTable(store::Store& store, Limits limits, AsyncStore::CommitObserver on_commit)
    : limits_(limits),
      // With more threads than cores, a few huge steps do not hold up all the others. PostgreSQL
      // takes a thread for each connection, while SQLite's commits share one.
      scheduler_(/*compute_threads=*/std::max<size_t>(core::ThreadCount(), 4),
                 /*io_threads=*/store.shared() ? store::kMostConnections : 6),
      store_(store, scheduler_, /*snapshot_memory=*/limits.memory_bytes / 16,
             /*past_memory=*/limits.memory_bytes / 8, std::move(on_commit)),
      memory_("--memory", limits.memory_bytes, scheduler_,
              [this](size_t target) { return Evict(target); }),
      transfers_("--transfer-memory", limits.transfer_bytes, scheduler_) {}

absl::StatusOr<SessionTable::Handle> SessionTable::Find(const store::SessionName& name) {
  if (!IsPlainName(name.id)) {
    return core::Error(core::kBadRequest,
                       "session_id is {}; it must be 1 to 128 letters, digits, '.', '_' or '-'",
                       core::Quote(name.id));
  }
  const std::lock_guard lock(mutex_);
  auto slot = slots_.lower_bound(name);
  if (slot == slots_.end() || slot->first != name)
    slot = slots_.emplace_hint(slot, name, Slot{std::make_unique<Session>(name, store_, memory_)});
  return Handle(*this, slot);
}

SessionTable::Handle::~Handle() {
  if (table_ == nullptr) return;
  // A session comes or goes only through a handle, so this is the place to take note of it.
  const std::lock_guard lock(table_->mutex_);
  Slot& slot = slot_->second;
  const Residence residence = slot.session->residence();
  if (std::exchange(slot.counted, residence == Residence::kEphemeral)) --table_->ephemeral_;
  if (slot.counted) ++table_->ephemeral_;
  if (--slot.handles == 0 && residence == Residence::kAbsent) table_->slots_.erase(slot_);
}

std::vector<SessionTable::Handle> SessionTable::Resident(Residence residence,
                                                         const store::SessionName* after,
                                                         size_t most) {
  std::vector<Handle> handles;
  std::vector<Slots::iterator> found;
  const std::lock_guard lock(mutex_);
  for (auto slot = after != nullptr ? slots_.upper_bound(*after) : slots_.begin();
       slot != slots_.end() && found.size() < most; ++slot) {
    if (after != nullptr && slot->first.tenant != after->tenant) break;
    if (slot->second.session->residence() == residence) found.push_back(slot);
  }
  // No handle may be dropped under the lock, so nothing may fail once the first has been made.
  handles.reserve(found.size());
  for (const Slots::iterator slot : found) handles.push_back(Handle(*this, slot));
  return handles;
}

async::Task<absl::StatusOr<SessionTable::Page>> SessionTable::List(const store::SessionName& after,
                                                                   size_t most) {
  co_await scheduler_.io.Enter();
  GRADUS_CO_ASSIGN_OR_RETURN(const auto heads, store_.blocking().List(after, most + 1));
  Page page;
  for (const store::Head& head : heads) {
    absl::StatusOr<format::proto::Summary> summary = ReadSummary(head);
    v1::Session& listed = page.sessions.emplace_back();
    if (summary.ok()) {
      listed = std::move(*summary->mutable_session());
    } else {
      listed.set_id(head.name.id);
      listed.mutable_progress()->set_stop_reason(core::Message(summary.status()));
    }
  }
  const std::vector<Handle> ephemeral = Resident(Residence::kEphemeral, &after, most + 1);
  for (const Handle& session : ephemeral) {
    std::optional<v1::Session> described = co_await session->DescribeIfEphemeral();
    if (described) page.sessions.push_back(*std::move(described));
  }
  std::ranges::sort(page.sessions, {}, &v1::Session::id);
  page.more = heads.size() + ephemeral.size() > most && !page.sessions.empty();
  if (page.sessions.size() > most) page.sessions.resize(most);
  co_return page;
}

// Unloads idle durable sessions, the least recently used first. Their logs are already in the
// store, so this writes nothing.
async::Task<bool> SessionTable::Evict(size_t target_bytes) {
  const async::CommandQueue::Turn turn = co_await evictions_.Enter();
  if (memory_.used() <= target_bytes) co_return true;
  co_await scheduler_.io.Enter();
  const std::vector<Handle> loaded = Resident(Residence::kDurable);
  std::vector<std::pair<Timestamp, Session*>> by_age;
  by_age.reserve(loaded.size());
  for (const Handle& session : loaded) by_age.emplace_back(session->last_used(), &*session);
  std::ranges::sort(by_age);
  bool freed = false;
  for (const auto& [last_used, session] : by_age) {
    if (memory_.used() > target_bytes && session->UnloadIfIdle()) freed = true;
  }
  co_return freed;
}

absl::StatusOr<uint64_t> SessionTable::Count() {
  GRADUS_ASSIGN_OR_RETURN(const uint64_t durable, store_.blocking().Count());
  return durable + ephemeral_;
}

absl::Status SessionTable::Tidy() {
  const Timestamp now = Now();
  core::ReleaseIdleBuffers();
  for (const Handle& session : Resident(Residence::kEphemeral))
    async::Wait(session->DeleteIfExpired(now)).IgnoreError();
  GRADUS_ASSIGN_OR_RETURN(const auto expired, store_.blocking().Expired(now));
  for (const store::Head& head : expired) {
    // No checksum covers the expiry, so damage could give one to a session that has no ttl.
    if (const auto summary = ReadSummary(head);
        summary.ok() && !summary->session().spec().has_ttl())
      continue;
    if (const auto session = Find(head.name); session.ok())
      async::Wait((*session)->DeleteIfExpired(now)).IgnoreError();
  }
  return store_.blocking().Sweep(now);
}

}  // namespace gradus::session
