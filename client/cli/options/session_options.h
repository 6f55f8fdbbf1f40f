// The options that several commands share.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gradus/client/cli/commands/command.h"

namespace gradus::cli {

// CLI11 reads 010 as eight and 0x10 as sixteen. This keeps every integer option of `app` and of its
// subcommands to base 10. Call it once they are all declared.
void ReadIntegersInBaseTen(CLI::App& app);

// Declares the session's id as the first argument.
void AddId(CLI::App& command, std::string& id);

// Reads a setting that is one number for all parameters, or a file with one for each.
absl::StatusOr<Eigen::VectorXd> ReadPerParameter(const std::string& number_or_path);

// Reads names with commas between them, or the file of that name, which may also have one on each
// line.
absl::StatusOr<std::vector<std::string>> ReadNames(const std::string& list_or_path);

// Declares --rows, for a session whose parameters are a table.
void AddRows(CLI::App& command, std::optional<Rows>& rows);

// The options of a command that steps a session as one of its workers.
struct WorkerOptions {
  std::optional<uint32_t> rank;
  std::optional<double> weight;

  void Declare(CLI::App& command);
  // Makes `session` step as this worker, if a rank was given.
  absl::Status Join(Session& session) const;
};

// The options for a session's settings: --set, the lists, and a flag for each of ScalarSettings().
class SettingOptions {
 public:
  // With `can_unset`, settings can also be returned to their defaults.
  void Declare(CLI::App& command, bool can_unset);

  // Puts those that were given into `spec`, and gives their paths as a mask.
  absl::StatusOr<google::protobuf::FieldMask> Fill(const std::string& method,
                                                   v1::SessionSpec& spec) const;

 private:
  std::vector<std::string> assignments_;
  std::vector<std::string> unset_;
  std::map<std::string, std::string> scalars_;  // The text of each flag that was given, by path.
  std::optional<std::string> lower_;
  std::optional<std::string> upper_;
  std::optional<std::string> scales_;
  std::optional<std::string> names_;
  std::optional<std::string> weights_;
  std::optional<std::string> absolute_step_;
  std::optional<std::string> relative_step_;
  std::optional<std::string> initial_step_;
  bool gradients_only_ = false;
};

// The options that start a session.
class CreationOptions {
 public:
  // With no `default_method`, --method is required.
  void Declare(CLI::App& command, const std::string& default_method = "");
  // Whether any of them was on the command line.
  bool given() const;
  absl::StatusOr<Session> Create(const Client& client, const CreateOptions& options) const;

 private:
  const CLI::App* group_ = nullptr;
  std::string method_;
  std::string start_;
  int64_t dimension_ = 0;
  std::string type_ = "float64";
  bool ephemeral_ = false;
  SettingOptions settings_;
};

}  // namespace gradus::cli
