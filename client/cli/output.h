// What the commands print: tables for people, JSON for scripts.
#pragma once

#include <google/protobuf/struct.pb.h>

#include <chrono>
#include <string>
#include <vector>

#include "gradus/client/cli/command.h"

namespace gradus::cli {

using Table = std::vector<std::vector<std::string>>;

void PrintTable(const Table& rows);

// On one line, in protobuf's JSON mapping with the .proto's field names.
std::string JsonText(const google::protobuf::Message& message);
void PrintJson(const google::protobuf::Message& message);
google::protobuf::Value JsonValue(const google::protobuf::Message& message);
google::protobuf::Value JsonValue(const Eigen::VectorXd& numbers);

void PrintSession(const Context& context, const v1::Session& session);
void PrintModes(const std::vector<v1::Mode>& modes);
absl::Status PrintSolution(const Context& context, const Session& session, const std::string& path,
                           const std::optional<Rows>& rows = {});

// SESSION_STATE_STEP_LIMIT as "step limit", given the prefix "SESSION_STATE_".
std::string InWords(const std::string& enum_name, std::string_view prefix);
std::string StateName(const v1::Progress& progress);
std::string MethodName(const v1::SessionSpec& spec);
// To six figures, or "-" if there is none.
std::string Brief(bool present, double number);
std::string Summary(const v1::Progress& progress);

// A line of progress on standard error. On a terminal it is rewritten in place and cleared at the
// end; elsewhere one is added every few seconds.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine();
  void Show(const std::string& label, const v1::Progress& progress);

 private:
  const bool terminal_;
  std::chrono::steady_clock::time_point due_;
};

}  // namespace gradus::cli
