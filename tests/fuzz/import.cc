// Whatever an import accepts must step, update, diagnose and save without harm.

#include "gradus/core/analysis/diagnosis.h"
#include "gradus/core/base/digest.h"
#include "gradus/server/session/ledger.h"

namespace gradus::session {
namespace {

void Use(Ledger& ledger) {
  for (int i = 0; i < 12; ++i) {
    Contribution contribution{.step = ledger.next_step(),
                              .evaluation = {ledger.run().Ask().point, 1.0 / (i + 1)}};
    if (ledger.policy().workers) contribution.worker = 0;
    if (ledger.policy().asynchronous()) contribution.sequence = ledger.receipts().NextSequence(0);
    const std::optional<Receipt> receipt = ledger.Admit(contribution).value_or(std::nullopt);
    auto step = ledger.PrepareStep(contribution.evaluation, {receipt.value_or(Receipt())});
    if (step.ok()) ledger.Apply(*std::move(step), 0);
    Settings settings = ledger.settings();
    settings.spec.stop.max_steps = ledger.next_step() + 3;
    if (auto update = ledger.PrepareUpdate(settings); update.ok() && i % 4 == 3)
      ledger.Apply(*std::move(update), 0);
  }
  core::Diagnose(ledger.run(), ledger.probe());
  ledger.history().After(1);
  ledger.Save();
}

}  // namespace
}  // namespace gradus::session

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string bytes(reinterpret_cast<const char*>(data), size);
  // Mend the checksum, or no mutation would get past it.
  if (size > sizeof(uint64_t)) {
    bytes.resize(size - sizeof(uint64_t));
    bytes += gradus::core::Record()(gradus::core::Digest(bytes)).ToString();
  }
  gradus::core::Reader reader(bytes);
  if (auto ledger = gradus::session::Ledger::Load(reader); ledger.ok())
    gradus::session::Use(*ledger);
  return 0;
}
