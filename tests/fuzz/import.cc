// Whatever an import accepts must step, update, diagnose and save without harm.

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "gradus/core/analysis/diagnosis.h"
#include "gradus/core/base/digest.h"
#include "gradus/core/format/snapshot.h"
#include "gradus/server/session/state/session_state.h"

namespace gradus::session {
namespace {

template <class T>
void ApplyIfAccepted(absl::StatusOr<T> prepared, SessionState& state) {
  if (!prepared.ok()) return;
  Pending pending = *std::move(prepared);
  state.Reserve(pending);
  state.Apply(std::move(pending), 0);
}

void Use(SessionState& state) {
  for (int i = 0; i < 12; ++i) {
    Contribution contribution{.step = state.next_step(),
                              .evaluation = {state.run().state().request().point, 1.0 / (i + 1)}};
    if (state.policy().workers) contribution.worker = 0;
    if (state.policy().asynchronous() != nullptr)
      contribution.sequence = state.retry_window().NextSequence(0);
    const auto receipt = state.CheckContribution(contribution).value_or(std::nullopt);
    ApplyIfAccepted(state.PrepareStep(contribution.evaluation, {receipt.value_or(Receipt())}),
                    state);
    Settings settings = state.settings();
    settings.spec.stop.max_steps = state.next_step() + 3;
    if (i % 4 == 3) ApplyIfAccepted(state.PrepareUpdate(settings), state);
  }
  core::Diagnose(state.run(), state.probe());
  state.history().After(1);
  v1::Session described;
  state.Describe(described);
  format::Encoder encoder;
  state.Write(encoder);
}

// No mutation would get past the checksum unless it were mended. Format 1 has it at the end, and
// format 2 after the header.
void MendChecksum(std::string& bytes) {
  constexpr size_t kHeaderStart = format::kSignatureBytes + sizeof(uint32_t);
  if (bytes.size() < kHeaderStart + sizeof(uint64_t)) return;
  uint32_t header_size = 0;
  std::memcpy(&header_size, &bytes[format::kSignatureBytes], sizeof header_size);
  size_t place = bytes.size() - sizeof(uint64_t);
  if (format::CheckSignature(bytes).value_or(1) != 1)
    place = std::min(place, kHeaderStart + header_size);
  const uint64_t checksum = core::Digest(std::string_view(bytes).substr(0, place));
  bytes.replace(place, sizeof checksum, core::BytesOf(checksum));
}

absl::Status Import(std::string bytes) {
  MendChecksum(bytes);
  GRADUS_ASSIGN_OR_RETURN(const format::Decoder decoder,
                          format::ReadExport(core::FromString(std::move(bytes))));
  GRADUS_ASSIGN_OR_RETURN(SessionState state, SessionState::Read(decoder));
  state.SetIdentity("id", "uid", "", 0);
  Use(state);
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradus::session

// ./dev fuzz names the corpus last. This puts each export of release 0.1 into it, in both formats.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  namespace fs = std::filesystem;
  using gradus::format::Encoder;
  if (!fs::is_directory((*arguments)[*count - 1])) return 0;
  for (const fs::path path : fs::recursive_directory_iterator(GRADUS_TEST_DATA "/format-1")) {
    if (path.extension() != ".gradus") continue;
    std::ostringstream old;
    old << std::ifstream(path).rdbuf();
    Encoder encoder;
    gradus::session::SessionState::Read(
        *gradus::format::ReadExport(gradus::core::FromString(old.str())))
        ->Write(encoder);
    const gradus::format::Record record = gradus::format::ToExport(encoder.Finish());
    const fs::path corpus = (*arguments)[*count - 1];
    std::ofstream(corpus / path.stem()) << old.str();
    std::ofstream(corpus / path.filename()) << fmt::to_string(fmt::join(record.parts(), ""));
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const google::protobuf::LogSilencer quiet;
  gradus::session::Import({reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}
