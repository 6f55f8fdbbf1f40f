#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <vector>

#include "gradus/core/run.h"

namespace gradus::testing {

// The value; if there is none, the test ends with the error.
template <class T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <class T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Whether `result` is an error with this code and these words in its message.
inline ::testing::AssertionResult Refused(const auto& result, absl::StatusCode code,
                                          std::string_view words = "") {
  const absl::Status status = StatusOf(result);
  if (status.code() == code && core::Message(status).find(words) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << status.ToString();
}

inline core::Vector V(const std::vector<double>& values) {
  return core::Vector::Copy(std::span(values));
}

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(::testing::TempDir() + "gradus-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("mkdtemp failed");
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  std::filesystem::path path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace gradus::testing

namespace gradus {
using absl::StatusCode;
using testing::Must;
using testing::Refused;
using testing::TemporaryFolder;
using testing::V;
}  // namespace gradus
