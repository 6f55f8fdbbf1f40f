#include "gradus/core/optimizer.h"

#include <istream>
#include <ostream>

#include "gradus/core/checkpoint.h"

namespace gradus::core {
namespace {

Vector FromEigen(const Optimizer::VectorRef& values) {
  return Vector::Copy(std::span(values.data(), values.size()));
}

Eigen::VectorXd ToEigen(const Vector& vector) {
  const Vector wide = vector.As(DataType::kFloat64);
  return Eigen::VectorXd::Map(wide.values<double>().data(), static_cast<Eigen::Index>(wide.size()));
}

}  // namespace

absl::StatusOr<Optimizer> Optimizer::Create(const Spec& spec, const VectorRef& start) {
  GRADUS_ASSIGN_OR_RETURN(Run run, Run::Start(spec, FromEigen(start)));
  return Optimizer(std::move(run));
}

Eigen::VectorXd Optimizer::Ask() const { return ToEigen(run_.Ask().point); }

absl::Status Optimizer::Tell(const VectorRef& gradient, std::optional<double> value) {
  return run_.Step({.gradient = FromEigen(gradient), .value = value});
}

absl::Status Optimizer::TellFailed() { return run_.Step({.failed = true}); }

Eigen::VectorXd Optimizer::Solution() const { return ToEigen(run_.Solution()); }

absl::Status Optimizer::Update(const Spec& spec) {
  GRADUS_ASSIGN_OR_RETURN(run_, run_.With(spec));
  return absl::OkStatus();
}

absl::Status Optimizer::Save(std::ostream& out) const {
  const Record record = WriteCheckpoint(run_, "");
  for (size_t i = 0; i < record.pieces(); ++i) out << record.Piece(i);
  return out.flush() ? absl::OkStatus() : absl::UnavailableError("could not write the checkpoint");
}

absl::StatusOr<Optimizer> Optimizer::Load(std::istream& in) {
  Reader reader([&in]() -> absl::StatusOr<std::string> {
    std::string piece(Record::kPieceBytes, '\0');
    in.read(piece.data(), static_cast<std::streamsize>(piece.size()));
    if (in.bad()) return absl::UnavailableError("could not read the checkpoint");
    piece.resize(in.gcount());
    return piece;
  });
  GRADUS_ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadCheckpoint(reader));
  return Optimizer(std::move(checkpoint.run));
}

}  // namespace gradus::core
