// The store on PostgreSQL, which many servers may share.

#pragma once

#include <memory>

#include "gradus/server/store/postgres/connection.h"
#include "gradus/server/store/store.h"

namespace gradus::store {

// Opens the store, and makes its tables if they are missing.
absl::StatusOr<std::unique_ptr<Store>> OpenPostgres(const std::string& url);

// Waits for as long as the database is down, starting or read-only. It refuses at once if the
// database turns this user away, since waiting would not help.
absl::Status WaitForPostgres(const std::string& url);

// The upgrade of an older store is made of the same parts as OpenPostgres.

// Begins a transaction that no other server's start-up overlaps, and gives the format version of
// the store, or 0 if there are no tables yet. It waits for as long as another server's upgrade
// takes.
absl::StatusOr<uint64_t> BeginStartUp(Postgres& sql);

// Makes today's tables and records their version, within that transaction.
absl::Status CreateTables(Postgres& sql);

std::unique_ptr<Database> MakePool(const std::string& url);

// Keeps each blob as rows of about 1 MiB, which are written in the transaction that names the blob.
std::unique_ptr<Blobs> MakePieceTable(Database& database);

}  // namespace gradus::store
