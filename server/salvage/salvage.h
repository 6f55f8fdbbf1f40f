// Looks through a whole store, which may be damaged or in use, and changes nothing in it.

#pragma once

#include <ostream>
#include <string>

#include "gradus/server/store/file_system.h"

namespace gradus::salvage {

// A data folder, or if `postgres` is set, the database at that URL.
struct Source {
  store::Path folder;
  std::string postgres;
};

// Loads every session, and writes a line to `report` for each fault. It gives DATA_LOSS if there is
// any.
absl::Status Check(const Source& source, std::ostream& report);

// Does the same, and copies the sessions that are whole into a new data folder. A damaged session
// is listed there and gives DATA_LOSS. Its latest sound state, if it has one, is copied as
// "ID.salvaged".
absl::Status Salvage(const Source& source, const store::Path& target, std::ostream& report);

// Copies a data folder as it is, and then checks the copy.
absl::Status BackUp(const store::Path& folder, const store::Path& target, std::ostream& report);

}  // namespace gradus::salvage
