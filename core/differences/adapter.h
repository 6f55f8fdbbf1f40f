#pragma once

#include <memory>

#include "gradus/core/method.h"
#include "gradus/core/settings/bounds.h"

namespace gradus::core {

// Makes `method` ask only for values or residuals. Each of its requests for a gradient or a
// Jacobian becomes one or more queries, whose requests can be answered side by side.
std::unique_ptr<Method> WithDifferences(const Spec& spec, const Box& box,
                                        std::unique_ptr<Method> method);

// The memory that this adds to a step, apart from that of any residuals.
size_t DifferenceBytes(size_t dimension);

}  // namespace gradus::core
