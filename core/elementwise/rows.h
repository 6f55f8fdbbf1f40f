// Parameters as a table, of which a step may touch only some rows.
#pragma once

#include "gradus/core/base/error.h"
#include "gradus/core/state.h"

namespace gradus::core {

// Refuses rows, called `name` in the message, that a session of this shape does not have.
absl::Status CheckRows(const Rows& rows, std::string_view name, size_t row_size, size_t dimension);

// Gives these rows of `table`, in this order.
Vector Gather(const Vector& table, const Rows& rows, size_t row_size);

// Gives the same evaluation with its rows ascending, and the gradients of a repeated row summed, in
// float64 and in the order given.
Evaluation SumRepeatedRows(const Evaluation& evaluation, size_t row_size);

// Replaces the point and the slots of a rule's state with these rows of each.
void GatherRows(const Rows& rows, size_t row_size, State& state);

// Copies any table of a rule's state that a reader still holds, so that ScatterRows need not.
void UnshareTables(State& state);
// Whether UnshareTables would have anything to copy.
bool SharesTables(const State& state);

// The reverse of GatherRows. It writes the rows of `part` into the tables of `whole`, which must
// not be shared, and then moves those tables into `part`.
void ScatterRows(const Rows& rows, State& whole, State& part) noexcept;

}  // namespace gradus::core
