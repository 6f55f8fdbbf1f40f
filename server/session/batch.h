#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "gradus/server/session/session.h"

namespace gradus::session {

// Steps of sessions that have no rounds, in order and in one commit. Each succeeds or is refused
// alone, but if the commit fails, so do all the steps of the sessions that were in it.
class Batch {
 public:
  struct Item {
    Session* session;
    std::string uid;
    Contribution contribution;
  };
  using Results = std::vector<absl::StatusOr<StepResult>>;

  static async::Task<Results> Run(std::span<Item> items);

 private:
  // What the batch has of one session since the latest commit.
  struct Member {
    Session* session;
    Draft draft;
    std::vector<size_t> items;  // Those whose results rest on the draft.
    // The item of the draft's latest change, until it has its result.
    std::optional<size_t> unanswered;
  };

  explicit Batch(std::span<Item> items) : items_(items), results_(items.size()) {}

  async::Task<absl::Status> Prepare(size_t index);
  void Answer(Member& member, const SessionState& state);
  async::Task<> CommitMembers();

  const std::span<Item> items_;
  Results results_;
  size_t opened_bytes_ = 0;
  std::vector<Member> members_;
  std::unordered_map<Session*, size_t> places_;  // Where each session is in `members_`.
};

}  // namespace gradus::session
