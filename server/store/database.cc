#include "gradus/server/store/database.h"

namespace gradus::store {

std::string Tables(std::string_view bytes_type) {
  return fmt::format(R"(
    CREATE TABLE heads (
      name {0} PRIMARY KEY, uid {0} NOT NULL UNIQUE, revision BIGINT NOT NULL,
      snapshot_revision BIGINT NOT NULL, expires BIGINT, stamp BIGINT NOT NULL,
      summary {0} NOT NULL);
    CREATE INDEX heads_by_expiry ON heads (expires) WHERE expires IS NOT NULL;
    CREATE TABLE records (
      uid {0} NOT NULL, kind BIGINT NOT NULL, revision BIGINT NOT NULL, token BIGINT NOT NULL,
      pieces BIGINT NOT NULL, checksum BIGINT NOT NULL, data {0} NOT NULL,
      PRIMARY KEY (uid, kind, revision));
    CREATE TABLE pieces (
      token BIGINT NOT NULL, place BIGINT NOT NULL, checksum BIGINT NOT NULL, data {0} NOT NULL,
      PRIMARY KEY (token, place));
    CREATE TABLE loose (token BIGINT PRIMARY KEY, staged BIGINT NOT NULL);
    CREATE TABLE totals (sessions BIGINT NOT NULL);
    INSERT INTO totals VALUES (0);)",
                     bytes_type);
}

absl::Status CheckStoreVersion(uint64_t version, std::string_view place) {
  if (version <= kStoreVersion) return absl::OkStatus();
  return core::Error(core::kOtherRelease,
                     "the store in {} has format version {}, from a newer release; this one reads "
                     "up to version {}",
                     place, version, kStoreVersion);
}

}  // namespace gradus::store
