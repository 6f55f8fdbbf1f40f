#include "gradus/server/session/session_table.h"

#include <absl/strings/ascii.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "gradus/core/linalg/buffers.h"

namespace gradus::session {

bool IsPlainName(const std::string& text) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  return !text.empty() && text.size() <= 128 && std::ranges::all_of(text, allowed);
}

SessionTable::SessionTable(store::Store& store, Limits limits)
    : store_(store),
      limits_(limits),
      memory_("--memory", limits.memory_bytes, [this](size_t target) { MakeRoom(target); }),
      transfers_("--transfer-memory", limits.transfer_bytes) {}

absl::StatusOr<SessionTable::Handle> SessionTable::Find(const store::SessionName& name) {
  if (!IsPlainName(name.id)) {
    return core::Error(core::kBadRequest,
                       "session_id is {}; it must be 1 to 128 letters, digits, '.', '_' or '-'",
                       core::Quote(name.id));
  }
  const std::lock_guard lock(mutex_);
  const auto [slot, added] = slots_.try_emplace(name);
  if (added) slot->second.session = std::make_unique<Session>(name, store_, memory_);
  return Pin(slot);
}

SessionTable::Handle SessionTable::Pin(Slots::iterator slot) {
  ++slot->second.handles;
  // A session comes or goes only through a handle, so this is the place to take note of it.
  return {slot->second.session.get(), [this, slot](const Session* session) {
            const std::lock_guard lock(mutex_);
            const Residence residence = session->residence();
            if (std::exchange(slot->second.counted, residence == Residence::kEphemeral))
              --ephemeral_;
            if (slot->second.counted) ++ephemeral_;
            if (--slot->second.handles == 0 && residence == Residence::kAbsent) slots_.erase(slot);
          }};
}

std::vector<SessionTable::Handle> SessionTable::Resident(Residence residence,
                                                         const store::SessionName* after,
                                                         size_t most) {
  std::vector<Handle> handles;
  const std::lock_guard lock(mutex_);
  for (auto slot = after != nullptr ? slots_.upper_bound(*after) : slots_.begin();
       slot != slots_.end() && handles.size() < most; ++slot) {
    if (after != nullptr && slot->first.tenant != after->tenant) break;
    if (slot->second.session->residence() == residence) handles.push_back(Pin(slot));
  }
  return handles;
}

absl::StatusOr<uint64_t> SessionTable::Count() {
  GRADUS_ASSIGN_OR_RETURN(const uint64_t durable, store_.Count());
  return durable + ephemeral_;
}

absl::StatusOr<SessionTable::Page> SessionTable::List(const store::SessionName& after,
                                                      size_t most) {
  GRADUS_ASSIGN_OR_RETURN(const auto heads, store_.List(after, most + 1));
  Page page;
  for (const store::Head& head : heads)
    page.sessions.push_back(Journal::Summary(head).value_or(Info{.id = head.name.id}));
  const auto ephemeral = Resident(Residence::kEphemeral, &after, most + 1);
  for (const Handle& session : ephemeral) {
    if (auto info = session->DescribeIfEphemeral()) page.sessions.push_back(*std::move(info));
  }
  std::ranges::sort(page.sessions, {}, &Info::id);
  page.more = heads.size() + ephemeral.size() > most && !page.sessions.empty();
  if (page.sessions.size() > most) page.sessions.resize(most);
  return page;
}

void SessionTable::MakeRoom(size_t target_bytes) {
  std::vector<std::pair<Micros, Handle>> by_age;
  for (Handle& session : Resident(Residence::kDurable)) {
    by_age.emplace_back(session->last_used(), std::move(session));
  }
  std::ranges::sort(by_age);
  for (const auto& [last_used, session] : by_age) {
    if (memory_.used() <= target_bytes) return;
    session->UnloadIfIdle();
  }
}

absl::Status SessionTable::Tidy() {
  const Micros now = Now();
  core::ReleaseIdleBuffers();
  for (const Handle& session : Resident(Residence::kEphemeral)) session->DeleteIfExpired(now);
  GRADUS_ASSIGN_OR_RETURN(const auto expired, store_.Expired(now));
  for (const store::Head& head : expired) {
    if (const auto session = Find(head.name); session.ok()) (*session)->DeleteIfExpired(now);
  }
  if (const absl::Status status = store_.Tidy(); !status.ok())
    spdlog::warn("cannot tidy the store: {}", core::Message(status));
  return absl::OkStatus();
}

void SessionTable::SnapshotAll() {
  for (const Handle& session : Resident(Residence::kDurable)) session->Snapshot();
}

}  // namespace gradus::session
