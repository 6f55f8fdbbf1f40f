// Reaches the sessions of a folder through its engine, which `gradus-server --attach` starts or
// finds. This header is private to the library.

#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

namespace gradus::internal {

// The folder that an address stands for, if it does. That is the absolute path of file:DIR. With no
// address, an engine installed and nothing on the default port, it is empty, for the default
// folder.
std::optional<std::string> FolderOf(const std::string& address);

struct Attachment {
  std::string address;  // Of the server that has the folder.
  std::string folder;   // Its whole path.
};

// The error is UNAVAILABLE if it may pass.
absl::StatusOr<Attachment> Attach(const std::string& folder);

}  // namespace gradus::internal
