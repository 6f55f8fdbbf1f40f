// Reading and writing whole files, where "-" is standard input or output.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::cli {

absl::StatusOr<std::string> ReadFile(const std::string& path);

// A regular file is replaced atomically, so a failure leaves the old one whole. It keeps its mode,
// and is on the disk when this returns.
absl::Status WriteFile(const std::string& path, std::string_view bytes);

// Splits UTF-8 text at any kind of line ending, and drops a byte order mark.
absl::StatusOr<std::vector<std::string>> SplitLines(std::string_view text);

// Gives `status` with `place` in front of its message.
absl::Status WithContext(std::string_view place, const absl::Status& status);

}  // namespace gradus::cli
