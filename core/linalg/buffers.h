// Memory for vectors. A step writes its results to new vectors and drops the old ones. Handing
// large ones back to the kernel would cost a page fault for each 4 KiB of the next step, so they
// are kept as spares, for any session's use.
#pragma once

#include <cstddef>
#include <memory>

namespace gradus::core {

// The buffer is aligned to a cache line. Spares never raise the peak: a request that none of them
// fits first frees as many bytes of them as it needs.
std::shared_ptr<char> AllocateBuffer(size_t bytes);

// Frees the spares that no one has taken since the previous call.
void ReleaseIdleBuffers();

}  // namespace gradus::core
