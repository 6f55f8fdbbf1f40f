// Parameters as a table, of which a step may touch only some rows.
#pragma once

#include "gradus/core/error.h"
#include "gradus/core/state.h"

namespace gradus::core {

// Refuses rows, called `name` in the message, that a session of this shape does not have.
absl::Status CheckRows(const Rows& rows, std::string_view name, size_t row_size, size_t dimension);

// These rows of `table`, in this order.
Vector Gather(const Vector& table, const Rows& rows, size_t row_size);

// The same evaluation with its rows ascending, and the gradients of a repeated row summed, in
// float64 and in the order given.
Evaluation SumRepeatedRows(const Evaluation& evaluation, size_t row_size);

}  // namespace gradus::core
