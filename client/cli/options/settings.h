// The fields of a SessionSpec, set from text. Methods, hyperparameters and settings are all found
// by reflection, so a new one in the .proto files needs no code here.
#pragma once

#include <string>
#include <vector>

#include "gradus/core/base/error.h"
#include "gradus/v1/server_info.pb.h"
#include "gradus/v1/session.pb.h"

namespace gradus::cli {

// A number, flag, text or duration in a SessionSpec, other than a hyperparameter.
struct Setting {
  std::string keyword;  // Such as "max_steps". The Python package uses the same keywords.
  std::string path;     // Such as "stop.max_steps".
  const google::protobuf::FieldDescriptor* field;
};

// Every such setting, in the order of session.proto.
const std::vector<Setting>& ScalarSettings();

// Sets the scalar at `path` from `text`. An error calls the setting `label`.
absl::Status SetScalar(v1::SessionSpec& spec, const std::string& path, const std::string& text,
                       const std::string& label);

// Gives the name of the spec's method, or "-" if this program does not know it.
std::string MethodName(const v1::SessionSpec& spec);

// Gives the server's description of a method, which is empty if the server has no such method.
const v1::MethodInfo& FindMethodInfo(const v1::GetServerInfoResponse& info,
                                     const std::string& method);

// Makes `method` the method of `spec`, and gives the message that holds its hyperparameters.
absl::StatusOr<google::protobuf::Message*> HyperparametersOf(v1::SessionSpec& spec,
                                                             const std::string& method);

// Gives the path in a spec of a hyperparameter of `method`, a setting's keyword, or a path as
// typed.
absl::StatusOr<std::string> ResolvePath(const std::string& method, const std::string& typed);

// Applies each "name=value", where the name is one that ResolvePath takes, and gives their paths.
absl::StatusOr<std::vector<std::string>> Assign(v1::SessionSpec& spec, const std::string& method,
                                                const std::vector<std::string>& assignments);

}  // namespace gradus::cli
