// What the commands print: tables for people, JSON for scripts.
#pragma once

#include <google/protobuf/struct.pb.h>

#include <chrono>
#include <string>
#include <vector>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/options/settings.h"

namespace gradus::cli {

using Table = std::vector<std::vector<std::string>>;

void PrintTable(const Table& rows);

// JSON is written on one line, in protobuf's JSON mapping with the .proto's field names.
std::string JsonText(const google::protobuf::Message& message);
void PrintJson(const google::protobuf::Message& message);
google::protobuf::Value JsonValue(const google::protobuf::Message& message);
google::protobuf::Value JsonValue(const Eigen::VectorXd& numbers);
// JSON has no number that is not finite, so such a one is null.
google::protobuf::Value JsonValue(double number);

void PrintSession(const Context& context, const v1::Session& session);
void PrintModes(const std::vector<v1::Mode>& modes);

// A point of a session, with the names of its parameters if it has any.
struct NamedPoint {
  Eigen::VectorXd values;
  std::vector<std::string> names;

  // Writes one number a line, each with its name in a comment, so that it can still be read back.
  std::string ToText() const;
  // Adds the values as `key`, and any names as "names".
  void AddTo(google::protobuf::Struct& object, const std::string& key) const;
};

absl::StatusOr<NamedPoint> WithNames(const Context& context, const Session& session,
                                     Eigen::VectorXd values, const std::optional<Rows>& rows);

absl::Status PrintSolution(const Context& context, const Session& session, const std::string& path,
                           const std::optional<Rows>& rows = {});

// Turns a name from a .proto into words. Given the prefix "SESSION_STATE_", for example, it turns
// SESSION_STATE_STEP_LIMIT into "step limit".
std::string InWords(const std::string& name, std::string_view prefix = "");
std::string StateName(const v1::Progress& progress);
// Writes a number to six figures, or "-" if it is not present.
std::string FormatNumber(bool present, double number);
// The step, the value and max|g|, on one line.
std::string FormatProgress(const v1::Progress& progress);

// A line of progress on standard error. On a terminal it is rewritten in place and cleared at the
// end; elsewhere one is added every few seconds.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine();
  void Show(const std::string& label, const v1::Progress& progress);

 private:
  const bool terminal_;
  std::chrono::steady_clock::time_point next_update_;
};

}  // namespace gradus::cli
