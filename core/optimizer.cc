#include "gradus/core/optimizer.h"

#include <istream>
#include <ostream>

#include "gradus/core/format/snapshot.h"

namespace gradus::core {

absl::Status Optimizer::Answer(Evaluation evaluation) {
  evaluation.request = run_.Ask().requests.front().id;
  return run_.Step(evaluation);
}

absl::Status Optimizer::Update(const Spec& spec, bool objective_changed) {
  GRADUS_ASSIGN_OR_RETURN(run_, run_.With(spec, objective_changed));
  return absl::OkStatus();
}

absl::Status Optimizer::Save(std::ostream& out) const {
  format::Encoder encoder;
  format::WriteRun(run_, encoder);
  const format::Record file = format::ToExport(encoder.Finish());
  for (const std::string_view part : file.parts()) out << part;
  return out.flush() ? absl::OkStatus() : absl::UnavailableError("could not write the checkpoint");
}

absl::StatusOr<Optimizer> Optimizer::Load(std::istream& in) {
  const auto read = [&in](std::span<char> out) -> absl::StatusOr<size_t> {
    in.read(out.data(), std::ssize(out));
    if (in.bad()) return absl::UnavailableError("could not read the checkpoint");
    return in.gcount();
  };
  GRADUS_ASSIGN_OR_RETURN(const format::Decoder decoder, format::ReadExport(read));
  GRADUS_ASSIGN_OR_RETURN(Run run, format::ReadRun(decoder));
  return Optimizer(std::move(run));
}

}  // namespace gradus::core
