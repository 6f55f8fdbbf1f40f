// `gradus load`: its options and its report. The test itself is in load/.

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/load/driver.h"
#include "gradus/client/cli/options/settings.h"
#include "gradus/client/cli/output/print.h"

namespace gradus::cli {
namespace {

struct LoadArguments {
  LoadPlan plan;
  std::string method = "adam";
  std::string type = "float32";
  std::string mode = "stream";
  uint32_t row_size = 0;
  bool ephemeral = false;
  std::optional<double> max_p99;
  uint64_t max_errors = 0;
};

// A server that reports no capabilities, such as a bare echo of the API, is taken to accept any
// gradient, as an element-wise rule does.
absl::StatusOr<bool> IsElementWise(const Client& client, const std::string& method) {
  const absl::StatusOr<v1::GetServerInfoResponse> info = client.ServerInfo();
  if (absl::IsUnimplemented(info.status())) return true;
  GRADUS_RETURN_IF_ERROR(info.status());
  if (std::ranges::none_of(info->methods(), &v1::MethodInfo::element_wise)) return true;
  return FindMethodInfo(*info, method).element_wise();
}

absl::StatusOr<LoadPlan> CompletePlan(const Client& client, const LoadArguments& arguments) {
  constexpr int64_t kMostThreads = 10'000;
  LoadPlan plan = arguments.plan;
  GRADUS_RETURN_IF_ERROR(HyperparametersOf(plan.spec, arguments.method).status());
  if (!v1::DataType_Parse("DATA_TYPE_" + absl::AsciiStrToUpper(arguments.type), &plan.wire_type))
    return core::Error(core::kBadRequest, "there is no data type {}", core::Quote(arguments.type));
  plan.spec.set_data_type(std::min(plan.wire_type, v1::DATA_TYPE_FLOAT32));
  plan.spec.set_ephemeral(arguments.ephemeral);
  plan.spec.set_row_size(arguments.row_size);
  plan.spec.mutable_ttl()->set_seconds(3600);  // This removes them if our process is killed.
  if (arguments.mode != "stream")
    plan.mode = arguments.mode == "unary" ? LoadPlan::Mode::kUnary : LoadPlan::Mode::kBatch;
  if (plan.workers > 0) {
    plan.spec.mutable_workers()->set_count(plan.workers);
    plan.spec.mutable_workers()->mutable_rounds()->mutable_timeout()->set_seconds(60);
  }
  if ((plan.mode == LoadPlan::Mode::kStream || plan.workers > 0) &&
      int64_t{plan.sessions} * std::max(plan.workers, 1) > kMostThreads) {
    return core::Error(
        core::kBadSetting,
        "streams and workers take a thread each, and the most is {}; use --mode unary or batch",
        kMostThreads);
  }
  GRADUS_ASSIGN_OR_RETURN(plan.element_wise, IsElementWise(client, MethodName(plan.spec)));
  if (!plan.element_wise && (plan.workers > 0 || plan.wire_type > v1::DATA_TYPE_FLOAT32)) {
    return core::Error(core::kBadSetting,
                       "--workers and the 16-bit types need an element-wise rule");
  }
  return plan;
}

void PrintLoad(const Context& context, const LoadPlan& plan, const LoadResult& result) {
  const Stats& stats = result.stats;
  const double rate = result.seconds > 0 ? static_cast<double>(stats.steps) / result.seconds : 0;
  const int64_t values = plan.rows > 0 ? int64_t{plan.rows} * plan.spec.row_size() : plan.dimension;
  const int element_bytes = plan.wire_type == v1::DATA_TYPE_FLOAT64   ? 8
                            : plan.wire_type == v1::DATA_TYPE_FLOAT32 ? 4
                                                                      : 2;
  const double megabytes =
      rate * 2e-6 * static_cast<double>(values) * std::max(plan.workers, 1) * element_bytes;
  const std::vector<std::pair<std::string, double>> shares{
      {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p999", 0.999}, {"max", 1}};
  if (context.json) {
    google::protobuf::Struct report;
    auto& fields = *report.mutable_fields();
    const auto count = [](auto& map, const std::string& name, uint64_t number) {
      map[name].set_number_value(static_cast<double>(number));
    };
    fields["seconds"].set_number_value(result.seconds);
    fields["steps_per_second"].set_number_value(rate);
    fields["megabytes_per_second"].set_number_value(megabytes);
    for (const auto& [name, share] : shares)
      fields[name + "_us"].set_number_value(stats.Percentile(share));
    count(fields, "steps", stats.steps);
    count(fields, "unsent", stats.unsent);
    count(fields, "errors", stats.error_count());
    auto& errors = *fields["errors_by_status"].mutable_struct_value()->mutable_fields();
    for (const auto& [status, number] : stats.errors) count(errors, status, number);
    auto& histogram = *fields["calls_up_to_us"].mutable_struct_value()->mutable_fields();
    for (const auto& [limit, number] : stats.Histogram())
      count(histogram, std::to_string(limit), number);
    PrintJson(report);
    return;
  }
  std::string latency;
  for (const auto& [name, share] : shares)
    latency += fmt::format("{} {:.0f}  ", name, stats.Percentile(share));
  Table rows{{"steps", fmt::format("{} in {:.1f} s{}", stats.steps, result.seconds,
                                   plan.verify ? ", verified" : "")},
             {"throughput",
              fmt::format("{:.1f} steps/s, {:.1f} MB/s of vectors both ways", rate, megabytes)},
             {"latency, us", latency},
             {"errors", std::to_string(stats.error_count())}};
  for (const auto& [status, number] : stats.errors)
    rows.push_back({"  " + status, std::to_string(number)});
  if (stats.unsent > 0)
    rows.push_back(
        {"unsent", fmt::format("{}: the server did not keep up with --rate", stats.unsent)});
  PrintTable(rows);
  const auto bars = stats.Histogram();
  uint64_t tallest = 1;
  for (const auto& [limit, number] : bars) tallest = std::max(tallest, number);
  fmt::print("\n");
  for (const auto& [limit, number] : bars)
    fmt::print("<= {:>8} us {:>9} {}\n", limit, number, std::string(50 * number / tallest, '#'));
}

}  // namespace

Action Load(CLI::App& command) {
  const auto arguments = std::make_shared<LoadArguments>();
  LoadPlan& plan = arguments->plan;
  const auto up_to = [](double most, double least = 1) {
    return CLI::Range(least, most).description("");
  };
  command.option_defaults()->always_capture_default();
  command.add_option("--method", arguments->method, "With its default settings");
  command
      .add_option("--type", arguments->type,
                  "On the wire; the state is float32 unless this is float64")
      ->check(CLI::IsMember({"float32", "float64", "bfloat16", "float16"}));
  command.add_option("--dimension", plan.dimension, "Parameters in each session")
      ->check(up_to(1e9));
  command.add_option("--sessions", plan.sessions, "How many")->check(up_to(1e7));
  command.add_flag("--ephemeral", arguments->ephemeral, "Keep them in memory only");
  command.add_option("--duration", plan.seconds, "Seconds to measure")->check(up_to(1e7, 1e-3));
  command.add_option("--warmup", plan.warmup_seconds, "Seconds to step before that")
      ->check(up_to(1e7, 0));
  command.add_option("--mode", arguments->mode, "How steps are sent")
      ->check(CLI::IsMember({"stream", "unary", "batch"}));
  command.add_option("--batch-size", plan.batch_size, "Steps in a batch, each of another session")
      ->check(up_to(3000));
  command.add_option("--concurrency", plan.concurrency, "Unary calls or batches under way at once")
      ->check(up_to(10'000));
  command
      .add_option("--rate", plan.rate, "Steps a second, in an open loop; default: a closed loop")
      ->check(up_to(1e9, 1e-3));
  command.add_option("--workers", plan.workers, "Step each session in rounds of this many")
      ->check(up_to(1000));
  auto* row_size =
      command.add_option("--row-size", arguments->row_size, "Make the parameters a table")
          ->check(up_to(1e9));
  row_size->needs(command.add_option("--rows", plan.rows, "Random rows in each step")
                      ->check(up_to(1e6))
                      ->needs(row_size));
  command.add_flag("--verify", plan.verify, "Check every reply, bit for bit, against core");
  command.add_option("--max-p99-us", arguments->max_p99,
                     "Fail if the 99th percentile is above this");
  command.add_option("--max-errors", arguments->max_errors,
                     "Fail if there are more errors than this");

  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const LoadPlan whole, CompletePlan(context.client, *arguments));
    GRADUS_ASSIGN_OR_RETURN(const LoadResult result, RunLoad(whole, context.options));
    PrintLoad(context, whole, result);
    const Stats& stats = result.stats;
    if (stats.error_count() > arguments->max_errors) {
      return core::Error(kThresholdMissed, "{} errors; the first: {}", stats.error_count(),
                         stats.first_error);
    }
    if (arguments->max_p99 && stats.Percentile(0.99) > *arguments->max_p99) {
      return core::Error(kThresholdMissed, "p99 is {:.0f} us, above --max-p99-us",
                         stats.Percentile(0.99));
    }
    return result.interrupted ? absl::CancelledError("interrupted") : absl::OkStatus();
  };
}

}  // namespace gradus::cli
