#pragma once

#include <functional>

namespace gradus::core {

// How many threads large steps may add to their callers', all runs together. There are none until
// this is called. Results do not depend on it.
void SetExtraThreads(int count);

// Runs both at once if a thread is to be had. If none is, it runs neither and returns false.
bool RunSideBySide(const std::function<void()>& first, const std::function<void()>& second);

}  // namespace gradus::core
