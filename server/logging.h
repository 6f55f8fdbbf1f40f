#pragma once

#include <string>

namespace gradus::server {

// Sends the log to standard error, as text or as one JSON object a line.
void StartLogging(const std::string& level, bool json);

}  // namespace gradus::server
