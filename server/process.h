// The server as a process: what it may use of the machine, the settings that make the most of it,
// and its log.

#pragma once

#include <cstddef>
#include <string>

namespace gradus::server {

// The least of the physical memory and the limits of this process's cgroups.
size_t AvailableMemory();
int AvailableCores();

void TuneProcess();

// Sends the log to standard error, as text or as one JSON object a line.
void StartLogging(const std::string& level, bool json);

}  // namespace gradus::server
