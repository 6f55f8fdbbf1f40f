#include "gradus/server/rpc/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "gradus/server/rpc/http.h"
#include "gradus/server/rpc/listener.h"

namespace gradus::rpc {

// No label holds anything that a client chooses.
struct Metrics::Series {
  prometheus::Family<prometheus::Counter>& Counters(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }
  prometheus::Gauge& Gauge(const char* name, const char* help) const {
    return prometheus::BuildGauge().Name(name).Help(help).Register(*registry).Add({});
  }
  prometheus::Histogram& Seconds(const char* name, const char* help) const {
    const prometheus::Histogram::BucketBoundaries bounds{1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01,
                                                         0.03, 0.1,  0.3,  1,    3,    10};
    return prometheus::BuildHistogram().Name(name).Help(help).Register(*registry).Add({}, bounds);
  }

  const std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Counter>& steps =
      Counters("gradus_steps_total", "Evaluations answered");
  prometheus::Counter& applied = steps.Add({{"outcome", "applied"}});
  prometheus::Counter& replayed = steps.Add({{"outcome", "replayed"}});
  prometheus::Family<prometheus::Counter>& refusals =
      Counters("gradus_refusals_total", "Calls and steps refused");
  prometheus::Histogram& step_seconds =
      Seconds("gradus_step_seconds", "From a whole gradient to its result");
  prometheus::Histogram& commit_seconds =
      Seconds("gradus_commit_seconds", "To put a step or a batch on disk");
  prometheus::Gauge& serving =
      Gauge("gradus_serving", "1 if the health check says that the server is serving");
  prometheus::Gauge& sessions = Gauge("gradus_sessions", "Stored and ephemeral");
  prometheus::Gauge& session_bytes =
      Gauge("gradus_session_memory_bytes", "Counted against --memory");
  prometheus::Gauge& transfer_bytes =
      Gauge("gradus_transfer_memory_bytes", "Counted against --transfer-memory");
  prometheus::Gauge& calls = Gauge("gradus_open_calls", "Counted against --max-streams");
  HttpPage page{"/metrics",
                [this] { return prometheus::TextSerializer().Serialize(registry->Collect()); }};
  std::unique_ptr<Listener> listener;
};

Metrics::Metrics() = default;
Metrics::~Metrics() = default;

absl::StatusOr<std::string> Metrics::Expose(const std::string& address) {
  series_ = std::make_unique<Series>();
  GRADUS_ASSIGN_OR_RETURN(series_->listener, Listener::Bind(address, /*public_allowed=*/true));
  GRADUS_RETURN_IF_ERROR(series_->listener->Start(
      /*spare_descriptors=*/0, [this](int connection) { series_->page.Serve(connection); }));
  return series_->listener->address();
}

void Metrics::CountStep(bool replayed, Time began) {
  if (!series_) return;
  (replayed ? series_->replayed : series_->applied).Increment();
  series_->step_seconds.Observe(std::chrono::duration<double>(Now() - began).count());
}

void Metrics::CountCommit(std::chrono::duration<double> took) {
  if (series_) series_->commit_seconds.Observe(took.count());
}

void Metrics::CountRefusal(const std::string& reason) {
  if (series_) series_->refusals.Add({{"reason", reason}}).Increment();
}

void Metrics::Set(const Levels& levels) {
  if (!series_) return;
  series_->serving.Set(levels.serving ? 1 : 0);
  series_->sessions.Set(static_cast<double>(levels.sessions));
  series_->session_bytes.Set(static_cast<double>(levels.session_bytes));
  series_->transfer_bytes.Set(static_cast<double>(levels.transfer_bytes));
  series_->calls.Set(static_cast<double>(levels.calls));
}

}  // namespace gradus::rpc
