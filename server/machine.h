// What this process may use of the machine, and the settings that make the most of it.
#pragma once

#include <cstddef>

namespace gradus::server {

// The least of the physical memory and the limits of this process's cgroups.
size_t AvailableMemory();
int AvailableCores();

void TuneProcess();

}  // namespace gradus::server
