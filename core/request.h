// One evaluation that a run asks for, and the answer to it.

#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradus/core/base/fields.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::core {

enum class Want : uint8_t {
  kGradient,
  kValueAndGradient,
  kProduct,
  kValue,
  kResiduals,
  kJacobian,
};

// A new value for one coordinate of a point.
struct Nudge {
  uint32_t index = 0;
  double to = 0;

  bool operator==(const Nudge&) const = default;
  GRADUS_FIELDS(index, to)
};

struct Request {
  uint32_t id = 0;  // It is unique within its query.
  Vector point;
  Want want = Want::kGradient;
  // The requests of a finite difference share one point, and each has a nudge of its own.
  std::optional<Nudge> nudge;

  // The point with its nudge.
  Vector Where() const;

  bool operator==(const Request&) const = default;
  GRADUS_FIELDS(id, point, want, nudge)
};

using Requests = absl::InlinedVector<Request, 1>;

using Rows = std::vector<uint64_t>;

// The answer to one request.
struct Evaluation {
  // It holds whichever vector was wanted: the gradient, the product, the residuals, or the Jacobian
  // row by row.
  Vector gradient;
  std::optional<double> value;
  bool failed = false;                       // The objective is undefined at the point.
  std::optional<double> learning_rate;       // It applies to this step only.
  std::vector<double> group_learning_rates;  // So do these, one for each group.
  std::optional<Rows> rows;                  // If it is set, the gradient holds only these rows.
  uint32_t request = 0;                      // The id of the request.
  std::string note;                          // The user's text, for the record.

  bool sets_rate() const { return learning_rate || !group_learning_rates.empty(); }
  bool operator==(const Evaluation&) const = default;
  GRADUS_FIELDS(gradient, value, failed, learning_rate, group_learning_rates, rows, request, note)
};

}  // namespace gradus::core
