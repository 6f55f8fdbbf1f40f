// The replay of a session of format 1. An input is a snapshot and its log entries, with kSeparator
// between them. Whatever the replay accepts must be a session that today's format can hold.

#include <absl/strings/str_split.h>
#include <google/protobuf/stubs/logging.h>

#include <fstream>

#include "gradus/core/base/digest.h"
#include "gradus/core/format/v1/reader.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/server/upgrade/replay.h"
#include "gradus/tests/fuzz/require.h"

namespace gradus::upgrade {
namespace {

constexpr const char* kSeparator = "<next record>";

// Answers the query for a record, with the checksums that no mutation would get past.
class OneSession final : public store::Sql, private store::Sql::Row {
 public:
  explicit OneSession(std::vector<std::string> records) : records_(std::move(records)) {
    std::string& snapshot = records_.front();
    if (snapshot.size() < sizeof(uint64_t)) return;
    snapshot.resize(snapshot.size() - sizeof(uint64_t));
    snapshot += core::BytesOf(core::Digest(snapshot));
  }

  absl::Status Query(const char* /*sql*/, Parameters parameters, Visitor visit) override {
    revision_ = std::get<uint64_t>(parameters.begin()[2]);
    visit(*this);
    return absl::OkStatus();
  }
  absl::Status RunScript(const std::string& /*sql*/) override { return absl::OkStatus(); }
  bool changed() const override { return false; }

  OldHead head() const { return {.uid = "uid", .revision = records_.size() - 1}; }

 private:
  // The columns are the checksum, the data, the token and the count of pieces.
  std::optional<int64_t> Optional(int column) const override {
    if (column != 0) return column == 3 ? 1 : 0;
    const auto kind = revision_ == 0 ? store::RecordKind::kSnapshot : store::RecordKind::kEntry;
    return core::Digest(
        records_[revision_],
        format1::Fingerprint()(head().uid, kind, revision_, uint64_t{0}, uint64_t{1}).value());
  }
  std::string Bytes(int /*column*/) const override { return records_[revision_]; }

  std::vector<std::string> records_;
  uint64_t revision_ = 0;
};

absl::StatusOr<session::SessionState> Replay(const std::string& input) {
  OneSession tables(absl::StrSplit(input, kSeparator));
  return ReplaySession(tables, tables.head(), [] {});
}

// Writes each small session of the stored fixture to `corpus`.
void WriteSeeds(const store::Path& corpus) {
  const store::Path copy = corpus.string() + ".db";
  std::filesystem::remove(copy);
  Require(store::PageImage::Read(GRADUS_TEST_DATA "/format-1/crashed", store::SystemFiles())
              ->WriteTo(copy, store::SystemFiles())
              .ok());
  const auto database = *store::Sqlite::OpenPlain(copy, store::SystemFiles());
  const std::vector<OldHead> heads = *ReadOldHeads(*database);
  for (const OldHead& head : heads) {
    std::string input;
    Require(database
                ->Query("SELECT data FROM records WHERE uid = $1 ORDER BY kind, revision LIMIT 8",
                        {head.uid},
                        [&](const store::Sql::Row& row) {
                          input += (input.empty() ? "" : kSeparator) + row.Bytes(0);
                        })
                .ok());
    if (input.size() > 20'000) continue;
    Require(Replay(input).ok());
    std::ofstream(corpus / head.uid) << input;
  }
}

}  // namespace
}  // namespace gradus::upgrade

// ./dev fuzz names the corpus last.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  if (const char* corpus = (*arguments)[*count - 1]; std::filesystem::is_directory(corpus))
    gradus::upgrade::WriteSeeds(corpus);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const google::protobuf::LogSilencer quiet;
  const auto state = gradus::upgrade::Replay({reinterpret_cast<const char*>(data), size});
  if (!state.ok()) return 0;
  gradus::format::Encoder encoder;
  state->Write(encoder);
  encoder.Finish();
  return 0;
}
