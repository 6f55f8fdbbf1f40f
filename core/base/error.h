#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <string_view>
#include <utility>

namespace gradus::core {

// Why a request was refused: a status code, and a finer name that programs can match on.
struct Reason {
  absl::StatusCode code;
  const char* name;
};

inline constexpr Reason kBadSetting{absl::StatusCode::kInvalidArgument, "BAD_SETTING"};
inline constexpr Reason kBadRequest{absl::StatusCode::kInvalidArgument, "BAD_REQUEST"};
inline constexpr Reason kWrongLength{absl::StatusCode::kInvalidArgument, "WRONG_LENGTH"};
inline constexpr Reason kNotFinite{absl::StatusCode::kInvalidArgument, "NOT_FINITE"};
inline constexpr Reason kOverflow{absl::StatusCode::kOutOfRange, "OVERFLOW"};
inline constexpr Reason kStopped{absl::StatusCode::kFailedPrecondition, "STOPPED"};
inline constexpr Reason kOtherRelease{absl::StatusCode::kFailedPrecondition, "OTHER_RELEASE"};
inline constexpr Reason kOverLimit{absl::StatusCode::kResourceExhausted, "OVER_LIMIT"};
inline constexpr Reason kDamaged{absl::StatusCode::kDataLoss, "DAMAGED"};

absl::Status MakeError(Reason reason, const std::string& message);

template <class... Args>
absl::Status Error(Reason reason, fmt::format_string<Args...> format, Args&&... args) {
  return MakeError(reason, fmt::format(format, std::forward<Args>(args)...));
}

// The name of the reason behind `status`, or of its code if it has none.
std::string ReasonName(const absl::Status& status);

inline bool HasReason(const absl::Status& status, Reason reason) {
  return status.code() == reason.code && ReasonName(status) == reason.name;
}

// What a call ends with when an allocation has failed.
absl::Status OutOfMemory();

inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

// Quotes, escapes and shortens a user's text, so that it is safe in a message or a log.
std::string Quote(std::string_view text);

}  // namespace gradus::core

#define GRADUS_RETURN_IF_ERROR(...)                                                            \
  do {                                                                                         \
    if (absl::Status gradus_status = (__VA_ARGS__); !gradus_status.ok()) return gradus_status; \
  } while (false)

#define GRADUS_ASSIGN_OR_RETURN(target, ...) \
  GRADUS_ASSIGN_VIA(GRADUS_RESULT_NAME(__LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GRADUS_ASSIGN_VIA(result, target, ...) \
  auto result = (__VA_ARGS__);                 \
  if (!result.ok()) return result.status();    \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define GRADUS_RESULT_NAME(line) GRADUS_PASTE(gradus_result_, line)
#define GRADUS_PASTE(a, b) a##b
