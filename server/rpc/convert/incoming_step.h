#pragma once

#include "gradus/server/rpc/convert/vectors.h"
#include "gradus/server/session/session_table.h"
#include "gradus/v1/step.pb.h"

namespace gradus::rpc {

// The session that a call steps, with what cannot change while it has this uid.
struct Target {
  session::SessionTable::Handle session;
  std::string id;
  std::string uid;
  size_t dimension = 0;
  size_t row_size = 0;
  core::DataType type = core::DataType::kFloat64;
  bool has_rounds = false;
};

// One step, from its messages to a Contribution.
class IncomingStep {
 public:
  IncomingStep(const Target& target, const v1::StepRequest& first);

  // The most memory that the gradient or the reply takes.
  size_t bytes_needed() const { return bytes_needed_; }

  // Call one of these for each message in turn, `first` included. `raw` stands in for the
  // gradient's own.
  absl::Status Add(const v1::StepRequest& request, std::span<const std::string_view> raw);
  absl::Status Add(const v1::StepRequest& request);
  bool wants_more() const { return gradient_.wants_more(); }
  // Finish passes over this many bytes, if the gradient came in a 16-bit format.
  size_t bytes_to_convert() const {
    return WidthOf(gradient_.format()) == 2 ? gradient_.bytes() : 0;
  }
  absl::StatusOr<session::Contribution> Finish();

  WireFormat reply_format() const { return reply_format_; }
  // Rounding the reply passes over this many bytes, if its format is narrower than the state.
  size_t bytes_to_round() const {
    return WidthOf(reply_format_) < core::SizeOf(target_.type) ? reply_size_ * sizeof(double) : 0;
  }
  size_t reply_bytes() const { return reply_size_ * WidthOf(reply_format_); }

 private:
  absl::Status CheckLater(const v1::StepRequest& request) const;

  const Target& target_;
  session::Contribution contribution_;
  const size_t gradient_size_;
  const size_t reply_size_;
  WireFormat reply_format_;
  VectorAssembler gradient_;
  size_t bytes_needed_;
  bool begun_ = false;
};

}  // namespace gradus::rpc
