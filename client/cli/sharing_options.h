// The options of the commands that step a session which has workers or rows.
#pragma once

#include "gradus/client/cli/command.h"

namespace gradus::cli {

struct WorkerOptions {
  std::optional<uint32_t> rank;
  std::optional<double> weight;

  void Declare(CLI::App& command) {
    command.add_option("--worker", rank, "This worker's rank, from 0");
    command.add_option("--weight", weight, "Its weight in each round's mean");
  }
  absl::Status Join(Session& session) const {
    return rank ? session.JoinAs(*rank) : absl::OkStatus();
  }
};

inline void AddRows(CLI::App& command, std::optional<Rows>& rows) {
  command
      .add_option_function<Rows>(
          "--rows", [&rows](const Rows& given) { rows = given; },
          "Only these rows of the table, such as 3,17")
      ->delimiter(',')
      ->allow_extra_args(false);
}

}  // namespace gradus::cli
