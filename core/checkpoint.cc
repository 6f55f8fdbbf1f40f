#include "gradus/core/checkpoint.h"

namespace gradus::core {
namespace {

// "GRADUS\r\n": a transfer in text mode breaks it at once.
constexpr uint64_t kMagic = 0x0a0d535544415247;

}  // namespace

Record WriteCheckpoint(const Run& run, const std::string& annex) {
  Record record;
  record(kMagic, kCheckpointVersion, run.spec(), run.state(), annex).Seal();
  return record;
}

absl::StatusOr<Checkpoint> ReadCheckpoint(Reader& reader) {
  uint64_t magic = 0;
  uint32_t version = 0;
  GRADUS_RETURN_IF_ERROR(reader(magic, version).status());
  if (magic != kMagic) return Error(kDamaged, "this is not a Gradus export: its start is wrong");
  if (version != kCheckpointVersion) {
    return Error(kOtherRelease,
                 "the data has format version {} and this release reads version {}: it comes from "
                 "a newer release, or is damaged",
                 version, kCheckpointVersion);
  }
  Spec spec;
  State state;
  std::string annex;
  reader(spec, state, annex).CheckSeal();
  GRADUS_RETURN_IF_ERROR(reader.Finish());
  GRADUS_ASSIGN_OR_RETURN(Run run, Run::Restore(spec, std::move(state)));
  return Checkpoint{.run = std::move(run), .annex = std::move(annex)};
}

}  // namespace gradus::core
