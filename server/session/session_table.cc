#include "gradus/server/session/session_table.h"

#include <absl/strings/ascii.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "gradus/core/buffers.h"

namespace gradus::session {
namespace {

// Ids go into logs, headers and file names as they are.
absl::Status CheckId(const std::string& id) {
  constexpr size_t kLongest = 128;
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (!id.empty() && id.size() <= kLongest && std::ranges::all_of(id, allowed))
    return absl::OkStatus();
  return core::Error(core::kBadRequest,
                     "session_id is {}; it must be 1 to {} letters, digits, '.', '_' or '-'",
                     core::Quote(id), kLongest);
}

}  // namespace

SessionTable::SessionTable(store::Store& store, Limits limits)
    : store_(store),
      limits_(limits),
      memory_(limits.memory_bytes, [this](size_t target) { MakeRoom(target); }) {}

absl::StatusOr<SessionTable::Handle> SessionTable::Find(const std::string& id) {
  GRADUS_RETURN_IF_ERROR(CheckId(id));
  const std::lock_guard lock(mutex_);
  const auto [slot, added] = slots_.try_emplace(id);
  if (added) slot->second.session = std::make_unique<Session>(id, store_, memory_);
  return Pin(slot);
}

SessionTable::Handle SessionTable::Pin(Slots::iterator slot) {
  ++slot->second.handles;
  return {
      slot->second.session.get(), [this, slot](const Session* session) {
        const std::lock_guard lock(mutex_);
        if (--slot->second.handles == 0 && session->residence() == Session::Residence::kAbsent) {
          slots_.erase(slot);
        }
      }};
}

std::vector<SessionTable::Handle> SessionTable::Resident(Session::Residence residence,
                                                         const std::string& after_id, size_t most) {
  std::vector<Handle> handles;
  const std::lock_guard lock(mutex_);
  for (auto slot = slots_.upper_bound(after_id); slot != slots_.end() && handles.size() < most;
       ++slot) {
    if (slot->second.session->residence() == residence) handles.push_back(Pin(slot));
  }
  return handles;
}

absl::StatusOr<SessionTable::Page> SessionTable::List(const std::string& after_id, size_t most) {
  GRADUS_ASSIGN_OR_RETURN(const auto heads, store_.List(after_id, most + 1));
  Page page;
  for (const store::Head& head : heads) {
    page.sessions.push_back(Journal::Summary(head).value_or(Info{.id = head.id}));
  }
  const auto ephemeral = Resident(Session::Residence::kEphemeral, after_id, most + 1);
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
  for (Handle& session : Resident(Session::Residence::kDurable)) {
    by_age.emplace_back(session->last_used(), std::move(session));
  }
  std::ranges::sort(by_age);
  for (const auto& [last_used, session] : by_age) {
    if (memory_.used() <= target_bytes) return;
    session->UnloadIfIdle();
  }
}

void SessionTable::Tidy() {
  const Micros now = Now();
  for (const Handle& session : Resident(Session::Residence::kEphemeral))
    session->DeleteIfExpired(now);
  for (const std::string& id : store_.Expired(now).value_or(std::vector<std::string>())) {
    if (const auto session = Find(id); session.ok()) (*session)->DeleteIfExpired(now);
  }
  if (const absl::Status status = store_.Tidy(); !status.ok()) {
    spdlog::warn("cannot tidy the store: {}", core::Message(status));
  }
  core::ReleaseIdleBuffers();
}

void SessionTable::SnapshotAll() {
  for (const Handle& session : Resident(Session::Residence::kDurable)) session->Snapshot();
}

}  // namespace gradus::session
