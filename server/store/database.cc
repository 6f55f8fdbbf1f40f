#include "gradus/server/store/database.h"

namespace gradus::store {

// No name here was used by format 1, so a 0.1 server that is still running can write nothing.
std::string Tables(std::string_view bytes_type) {
  return fmt::format(R"(
    CREATE TABLE session_heads (
      name {0} PRIMARY KEY, uid {0} NOT NULL UNIQUE, revision BIGINT NOT NULL,
      snapshot_revision BIGINT NOT NULL, expires BIGINT, checksum BIGINT NOT NULL,
      summary {0} NOT NULL);
    CREATE INDEX session_heads_by_expiry ON session_heads (expires) WHERE expires IS NOT NULL;
    CREATE TABLE session_records (
      uid {0} NOT NULL, kind BIGINT NOT NULL, revision BIGINT NOT NULL,
      head_checksum BIGINT NOT NULL, blob_id BIGINT NOT NULL, payload_size BIGINT NOT NULL,
      checksum BIGINT NOT NULL, header {0} NOT NULL, payload {0} NOT NULL,
      PRIMARY KEY (uid, kind, revision));
    CREATE TABLE unfinished_deletes (uid {0} PRIMARY KEY, not_before BIGINT NOT NULL);
    CREATE TABLE counters (
      id BIGINT PRIMARY KEY, sessions BIGINT NOT NULL, headless_writes BIGINT NOT NULL);
    INSERT INTO counters VALUES (0, 0, 0);)",
                     bytes_type);
}

absl::Status CheckStoreVersion(uint64_t version, std::string_view place) {
  if (version == kStoreVersion) return absl::OkStatus();
  return core::Error(core::kOtherRelease,
                     "the store in {} has format version {}, from {} release; this one serves "
                     "version {}{}",
                     place, version, version > kStoreVersion ? "a newer" : "an earlier",
                     kStoreVersion, version > kStoreVersion ? ". Upgrade Gradus to open it" : "");
}

}  // namespace gradus::store
