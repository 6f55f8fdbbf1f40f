// A session's spec from the command line. Hyperparameters are reached by reflection.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gradus/client/cli/command.h"

namespace gradus::cli {

// The message that holds the hyperparameters of `method`, which becomes the method of `spec`.
absl::StatusOr<google::protobuf::Message*> HyperparametersOf(v1::SessionSpec& spec,
                                                             const std::string& method);

// Sets hyperparameters, or other fields by their paths, from "name=value", and gives their paths in
// the spec.
absl::StatusOr<std::vector<std::string>> Assign(v1::SessionSpec& spec, const std::string& method,
                                                const std::vector<std::string>& assignments);

// The settings that can change at any time.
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
  std::optional<double> gradient_tolerance_;
  std::optional<double> value_tolerance_;
  std::optional<int64_t> max_steps_;
  std::optional<std::string> ttl_;
  std::optional<std::string> lower_;
  std::optional<std::string> upper_;
};

// All that starting a session takes.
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
