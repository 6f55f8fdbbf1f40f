// Where the payloads go that are too large for a row. With SQLite they are segment files, and with
// PostgreSQL they are pieces in a table. The checksums of a payload are in its record's header, so
// none is kept here.

#pragma once

#include <span>

#include "gradus/core/base/byte_source.h"
#include "gradus/server/store/database.h"

namespace gradus::store {

struct Blob {
  uint64_t id = 0;  // It is 0 if the payload is in its row.
  uint64_t size = 0;
};

using Parts = std::span<const std::string_view>;

// Any thread may call. Each kind of storage does its work at some of these moments, and nothing at
// the others.
class Blobs {
 public:
  virtual ~Blobs() = default;

  // Called before the transaction that will name the blob. It gives the blob's id.
  virtual absl::StatusOr<uint64_t> Prepare(Parts parts, size_t size) = 0;

  // Called inside the transaction that names the blob, or that removes its last name.
  virtual absl::Status Insert(Sql& /*sql*/, uint64_t /*id*/, Parts /*parts*/) {
    return absl::OkStatus();
  }
  virtual absl::Status Delete(Sql& /*sql*/, uint64_t /*id*/) { return absl::OkStatus(); }

  // Called when it is certain that no record names the blob.
  virtual void Release(const Blob& /*blob*/) {}
  // Called after a transaction that failed, when only the database can tell whether a record does.
  virtual void MarkUncertain(const Blob& /*blob*/) {}

  virtual absl::StatusOr<core::ByteSource> Read(const Blob& blob) = 0;

  // Removes what failures and crashes have left behind. Space that is being kept for reuse goes if
  // it has lain unused for a while, or at once with `all_spares`.
  virtual absl::Status Sweep(bool /*all_spares*/) { return absl::OkStatus(); }
};

// A random id, so that a damaged one names nothing.
uint64_t NewBlobId();

}  // namespace gradus::store
