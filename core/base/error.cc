#include "gradus/core/base/error.h"

#include <absl/strings/cord.h>
#include <absl/strings/escaping.h>

namespace gradus::core {
namespace {

constexpr const char* kReasonPayload = "gradus-reason";

}  // namespace

absl::Status MakeError(Reason reason, const std::string& message) {
  absl::Status status(reason.code, message);
  status.SetPayload(kReasonPayload, absl::Cord(reason.name));
  return status;
}

std::string ReasonName(const absl::Status& status) {
  const auto reason = status.GetPayload(kReasonPayload);
  return reason ? std::string(*reason) : absl::StatusCodeToString(status.code());
}

absl::Status OutOfMemory() { return MakeError(kOverLimit, "the server is out of memory"); }

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 128;
  return fmt::format("\"{}\"{}", absl::CHexEscape(std::string(text.substr(0, kLongest))),
                     text.size() > kLongest ? "..." : "");
}

}  // namespace gradus::core
