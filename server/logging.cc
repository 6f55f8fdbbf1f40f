#include "gradus/server/logging.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>

// gRPC has logged through Abseil since version 1.65, and through a function of its own before.
#if __has_include(<absl/log/initialize.h>)
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#else
#include <grpc/support/log.h>
#endif

namespace gradus::server {
namespace {

// The message, in a form in which nothing that it holds can start another line or field.
class SafeMessage final : public spdlog::custom_flag_formatter {
 public:
  explicit SafeMessage(bool json) : json_(json) {}

  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    std::string text(entry.payload.data(), entry.payload.size());
    if (json_) {
      text = nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    } else {
      std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
    }
    out.append(text);
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<SafeMessage>(json_);
  }

 private:
  const bool json_;
};

#if __has_include(<absl/log/initialize.h>)
void ForwardGrpcLog() {
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      spdlog::debug("gRPC: {}", entry.text_message());
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);
}
#else
void ForwardGrpcLog() {
  gpr_set_log_function([](gpr_log_func_args* entry) { spdlog::debug("gRPC: {}", entry->message); });
}
#endif

}  // namespace

void StartLogging(const std::string& level, bool json) {
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<SafeMessage>('*', json).set_pattern(
      json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l","message":%*})"
           : "%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %*");
  spdlog::set_default_logger(spdlog::stderr_color_mt("gradus"));
  spdlog::set_formatter(std::move(formatter));
  spdlog::set_level(spdlog::level::from_str(level));
  ForwardGrpcLog();
}

}  // namespace gradus::server
