// The compiled half of BasicSession. It sees vectors only as bytes.
//
// How Eigen aligns, allocates and frees a vector depends on compiler flags such as -mavx2. A vector
// that the library allocated could therefore not be freed by a program that was built with other
// flags. So the library's object files hold no Eigen code, and they resize the caller's vectors
// through callbacks that are compiled with the caller.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradus/v1/step.pb.h"

namespace gradus {

// Indices of rows in a table of parameters.
using Rows = std::vector<uint64_t>;

// What goes with a gradient. StepRequest says more about each field.
struct Report {
  std::optional<double> value;
  bool failed = false;                  // The objective is undefined at this trial point.
  std::optional<double> learning_rate;  // This rate applies to this step only.
  std::vector<double> group_learning_rates;
  std::optional<double> weight;      // The worker's weight in the mean of its round.
  std::optional<Rows> rows;          // The gradient holds only these rows.
  std::optional<Rows> next_rows;     // The next point holds only these rows. The default is `rows`.
  std::optional<uint64_t> step;      // The default is the number of the pending query.
  std::optional<uint64_t> sequence;  // The default is an asynchronous worker's next number.
  // Leave the contribution with its round, durably, and do not wait for the other workers.
  bool no_wait = false;
  std::string note;  // It is kept with the evaluation.
};

namespace internal {

class Connection;
class StepStream;

// Resizes the caller's vector to `size` elements, keeping those that it has, and gives its memory.
using ResizeVector = std::function<char*(size_t size)>;

// BasicSession documents the methods. Each that takes `next` writes the next query's point there.
// After an error, that vector may hold part of a point, and the session itself is unchanged.
class UntypedSession {
 public:
  // One step of a batch.
  struct BatchEntry {
    UntypedSession* session;
    std::string_view gradient;
    const Report* report;
    ResizeVector next;
  };

  // Vectors travel as `wire_type`, whose elements have `element_bytes` each.
  UntypedSession(std::shared_ptr<Connection> connection, const v1::Session& session,
                 v1::DataType wire_type, size_t element_bytes);
  UntypedSession(UntypedSession&&) noexcept;
  UntypedSession& operator=(UntypedSession&&) noexcept;
  ~UntypedSession();

  const std::string& id() const { return id_; }
  const std::string& uid() const { return uid_; }
  size_t dimension() const { return dimension_; }
  size_t row_size() const { return row_size_; }
  const v1::Progress& progress() const { return progress_; }
  uint64_t step() const { return progress_.steps() + 1; }
  v1::Want want() const { return want_; }

  void SetWorker(uint32_t rank) { worker_ = rank; }
  void AvoidStreams() { use_stream_ = false; }

  absl::Status Tell(std::string_view gradient, const Report& report, const ResizeVector& next);
  static absl::StatusOr<std::vector<absl::Status>> TellAll(std::span<const BatchEntry> entries);
  absl::Status Rewind(uint64_t step, const ResizeVector& next);
  absl::Status Refresh(const std::optional<Rows>& rows, const ResizeVector& next);
  // Reads a vector of this type into `target`, and gives the first message of the reply.
  absl::StatusOr<v1::ReadPointResponse> Read(v1::PointKind kind, const std::optional<Rows>& rows,
                                             v1::DataType type, size_t element_bytes,
                                             const ResizeVector& target) const;

 private:
  size_t SizeOfPoint(const std::optional<Rows>& rows) const;
  // Fills in all of `request` but its gradient.
  void FillRequest(const Report& report, v1::StepRequest& request) const;
  void FillUnaryRequest(std::string_view gradient, const Report& report,
                        v1::StepRequest& request) const;
  absl::Status Step(std::string_view gradient, const Report& report, const ResizeVector& next);
  absl::Status StepOnStream(std::string_view gradient, const Report& report,
                            const ResizeVector& next);
  absl::Status AcceptUnaryReply(const v1::StepResponse& reply, const Report& report,
                                const ResizeVector& next);
  void AdvanceToNextQuery(const v1::Progress& progress, v1::Want want, const Report& report);

  std::shared_ptr<Connection> connection_;
  std::unique_ptr<StepStream> stream_;  // Null before the first step, and after an error.
  std::string id_;
  std::string uid_;
  size_t dimension_;
  size_t row_size_;
  v1::DataType wire_type_;
  size_t element_bytes_;
  bool use_stream_ = true;
  std::optional<uint32_t> worker_;
  uint64_t sequence_ = 0;  // It stays 0 unless this is an asynchronous worker.
  v1::Progress progress_;
  v1::Want want_ = v1::WANT_UNSPECIFIED;
};

}  // namespace internal
}  // namespace gradus
