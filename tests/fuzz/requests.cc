// Sequences of requests, filled in by reflection. A refusal must change nothing, and the store must
// always give back what is in memory.

#include <fuzzer/FuzzedDataProvider.h>
#include <spdlog/spdlog.h>

#include <cmath>

#include "gradus/core/format/snapshot.h"
#include "gradus/server/rpc/convert/incoming_step.h"
#include "gradus/server/rpc/handlers/handlers.h"
#include "gradus/server/session/creation.h"
#include "gradus/server/session/past/copying.h"
#include "gradus/server/store/segments.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/tests/fuzz/require.h"

namespace gradus::rpc {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

double Number(FuzzedDataProvider& input) {
  return input.PickValueInArray<double>({0, 1, -1, 0.5, 0.9, 2, -3, 1e-3, 1e-40, 1e-310, 1e20,
                                         -1e38, 1e200, INFINITY, -INFINITY, NAN});
}

// Sets a few fields to small values, which are the ones that get past the checks.
void Fill(FuzzedDataProvider& input, Message& message, int depth = 0) {
  const auto* type = message.GetDescriptor();
  const auto* reflection = message.GetReflection();
  for (int left = type->field_count() > 0 && depth < 5 ? input.ConsumeIntegralInRange(0, 4) : 0;
       left > 0; --left) {
    const FieldDescriptor* field =
        type->field(input.ConsumeIntegralInRange(0, type->field_count() - 1));
    const bool many = field->is_repeated();
    const uint64_t whole = input.PickValueInArray<uint64_t>({0, 1, 2, 3, 4, UINT64_MAX});
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        Fill(input,
             many ? *reflection->AddMessage(&message, field)
                  : *reflection->MutableMessage(&message, field),
             depth + 1);
        break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        (reflection->*(many ? &google::protobuf::Reflection::AddDouble
                            : &google::protobuf::Reflection::SetDouble))(&message, field,
                                                                         Number(input));
        break;
      case FieldDescriptor::CPPTYPE_UINT64:
        (reflection->*(many ? &google::protobuf::Reflection::AddUInt64
                            : &google::protobuf::Reflection::SetUInt64))(&message, field, whole);
        break;
      case FieldDescriptor::CPPTYPE_UINT32:
        reflection->SetUInt32(&message, field, whole);
        break;
      case FieldDescriptor::CPPTYPE_INT64:
        if (!many) reflection->SetInt64(&message, field, static_cast<int64_t>(whole));
        break;
      case FieldDescriptor::CPPTYPE_BOOL:
        reflection->SetBool(&message, field, true);
        break;
      case FieldDescriptor::CPPTYPE_ENUM:
        reflection->SetEnumValue(&message, field, static_cast<int>(whole));
        break;
      case FieldDescriptor::CPPTYPE_STRING:
        if (many)
          reflection->AddString(&message, field,
                                input.PickValueInArray({"stop", "bounds", "schedule", "groups",
                                                        "method", "workers.rounds"}));
        break;
      default:
        break;
    }
  }
}

template <class Request, class Response>
bool Send(FuzzedDataProvider& input, const Call& call,
          Handled (*handler)(const Call&, Request&, Response&),
          std::remove_const_t<Request> request = {}) {
  Fill(input, request);
  Response response;
  const bool accepted = async::Wait(handler(call, request, response)).ok();
  call.sessions.WaitForSnapshots();
  return accepted;
}

std::string Saved(const session::SessionState& state) {
  format::Encoder encoder;
  state.Write(encoder);
  return fmt::to_string(fmt::join(encoder.Finish().parts(), ""));
}

// A session with rounds takes no batches, so its contributions go straight to it.
bool Contribute(FuzzedDataProvider& input, const Call& call, const session::SessionState& state,
                v1::StepRequest request) {
  request.set_worker(input.ConsumeIntegralInRange(0, 3));
  Fill(input, request);
  request.set_no_wait(true);
  const Target target{*call.Find("a"),
                      "a",
                      state.uid(),
                      state.run().dimension(),
                      state.run().spec().row_size,
                      state.run().spec().data_type};
  IncomingStep step(target, request);
  if (!step.Add(request).ok()) return false;
  absl::StatusOr<session::Contribution> contribution = step.Finish();
  const bool accepted =
      contribution.ok() && async::Wait(target.session->Step("", *std::move(contribution))).ok();
  call.sessions.WaitForSnapshots();
  return accepted;
}

// Claims, renews, reports or rewinds.
bool Work(FuzzedDataProvider& input, const Call& call, const session::SessionState& state) {
  const auto named = []<class Request>(Request request) {
    request.set_session_id("a");
    return request;
  };
  const int kind = input.ConsumeIntegralInRange(0, 7);
  if (kind == 0) return Send(input, call, RewindSession, named(v1::RewindSessionRequest()));
  if (kind == 1) {
    v1::RenewLeaseRequest renew = named(v1::RenewLeaseRequest());
    renew.set_lease_id("lease");
    return Send(input, call, RenewLease, renew);
  }
  if (kind == 2) {
    v1::ClaimJobsRequest claim = named(v1::ClaimJobsRequest());
    Fill(input, claim);
    claim.set_lease_id("lease");
    claim.set_wait(false);
    v1::ClaimJobsResponse response;
    return async::Wait(ClaimJobs(call, claim, response)).ok();
  }
  std::vector<session::JobReport> reports;
  for (const core::Request& request : state.run().Ask().requests) {
    session::JobReport& report =
        reports.emplace_back(session::JobReport{.step = state.next_step()});
    const int fault = input.ConsumeIntegralInRange(0, 31);
    report.evaluation = {.failed = fault == 1, .request = request.id + (fault == 2)};
    if (request.want == core::Want::kValue) {
      report.evaluation.value = Number(input);
      continue;
    }
    std::vector<double> values((request.want == core::Want::kJacobian ? 16 : 4) + (fault == 3));
    for (double& value : values) value = Number(input);
    report.evaluation.gradient = core::Vector::Copy(values);
    if (request.want >= core::Want::kResiduals) report.kind = request.want;
    if (fault == 4) break;
  }
  const bool accepted = async::Wait((*call.Find("a"))->ReportJobs("", reports)).ok();
  call.sessions.WaitForSnapshots();
  return accepted;
}

// Gives whether the whole record can be read.
bool ReadRecord(session::Session& session) {
  const absl::StatusOr<session::Timeline> timeline = async::Wait(session.ReadTimeline(""));
  if (!timeline.ok() || timeline->now.past().empty()) return timeline.ok();
  for (session::EvaluationReader reader(*timeline, 0);;) {
    const auto next = reader.Next();
    if (!next.ok() || !*next) return next.ok();
  }
}

// Imports the session with one record of its past dropped or renumbered, or none. A sound copy must
// be taken, and reading any other that is taken must do no harm.
void ImportCopy(FuzzedDataProvider& input, const Call& call, session::Session& session) {
  const session::Timeline timeline = *async::Wait(session.ReadTimeline(""));
  if (timeline.now.past().empty()) return;
  format::Encoder encoder;
  timeline.now.Write(encoder);
  encoder.header().set_past_follows(true);
  const format::Record snapshot = format::ToExport(encoder.Finish());
  std::deque<store::NamedRecord> records;
  session::PastReader reader(*timeline.records, timeline.now.past(), timeline.now.revision());
  while (std::optional<store::NamedRecord> record = *reader.Next()) records.push_back(*record);
  const int fault = records.empty() ? 0 : input.ConsumeIntegralInRange(0, 2);
  if (fault > 0) {
    const auto place = records.begin() + input.ConsumeIntegralInRange<int>(0, records.size() - 1);
    place->revision += 1000;
    records.erase(place + (fault == 1 ? 0 : 1), fault == 1 ? place + 1 : records.end());
  }
  const auto next = [&]() -> async::Task<absl::StatusOr<std::optional<store::NamedRecord>>> {
    if (records.empty()) co_return std::nullopt;
    store::NamedRecord record = std::move(records.front());
    records.pop_front();
    co_return record;
  };
  const core::ByteSource source = core::FromString(fmt::to_string(fmt::join(snapshot.parts(), "")));
  const auto copy = async::Wait(session::Import(call.sessions, {.id = "b"}, source, next));
  Require((copy.ok() && ReadRecord(**copy)) || fault > 0);
  if (!copy.ok()) return;
  async::Wait((*copy)->Rewind("", input.ConsumeIntegralInRange(0, 4), "")).IgnoreError();
  call.sessions.WaitForSnapshots();
  Require(async::Wait((*copy)->Delete("")).ok());
}

// Gives whether the request was accepted.
bool SendAny(FuzzedDataProvider& input, const Call& call, const session::SessionState& state) {
  const int kind = input.ConsumeIntegralInRange(0, 11);
  if (kind > 7) return Work(input, call, state);
  if (kind == 0) {
    v1::UpdateSessionRequest update;
    update.set_session_id("a");
    return Send(input, call, UpdateSession, update);
  }
  if (kind == 1) {
    v1::DiagnoseSessionRequest diagnose;
    diagnose.set_session_id("a");
    input.ConsumeBool() ? Send(input, call, DiagnoseSession, diagnose)
                        : Send(input, call, AnalyzeMomentum);
    return false;
  }
  v1::StepRequest step;
  step.set_session_id("a");
  step.set_step(state.next_step());
  step.set_value(Number(input));
  for (int i = input.ConsumeBool() ? 2 : 4; i > 0; --i)
    step.mutable_gradient()->add_values(Number(input));
  if (state.policy().has_rounds()) return Contribute(input, call, state, step);
  v1::BatchStepRequest batch;
  Fill(input, *batch.add_steps() = step);
  step.set_step(step.step() + 1);
  if (kind == 2) *batch.add_steps() = step;
  v1::BatchStepResponse response;
  async::Wait(BatchStep(call, batch, response)).IgnoreError();
  call.sessions.WaitForSnapshots();
  return std::ranges::any_of(response.results(), &v1::BatchStepResponse::Result::has_step);
}

// The real tables, in one transaction that never ends, so that nothing waits for a disk.
store::Store& OpenStore() {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("gradus-fuzz-{}", getpid());
  Require(store::OpenSqlite(folder).ok());
  store::Sqlite* sql =
      store::Sqlite::OpenChecked(store::DatabaseIn(folder), store::SystemFiles())->release();
  Require(sql->Run("BEGIN").ok());
  auto database = std::make_unique<store::OpenTransaction>(*sql);
  auto segments = *store::Segments::Open(folder, store::SystemFiles(), *database);
  return *new store::Store(std::move(database), std::move(segments));
}

async::Task<absl::Status> Play(FuzzedDataProvider& input) {
  spdlog::set_level(spdlog::level::off);
  static auto* const table = new session::SessionTable(OpenStore(), {.max_dimension = 100});
  // On this thread, no request has to wake another to reach the store.
  co_await table->scheduler().io.Enter();
  Metrics metrics;
  session::MemoryBudget::Share held(table->transfers());
  std::atomic<size_t> open_calls = 0;
  const Call call{*table, metrics, held, open_calls};
  const session::SessionTable::Handle session = *call.Find("a");

  v1::CreateSessionRequest create;
  create.set_session_id("a");
  create.set_dimension(4);
  const auto* kinds = v1::Method::descriptor();
  Fill(input, *v1::Method::GetReflection()->MutableMessage(
                  create.mutable_spec()->mutable_method(),
                  kinds->field(input.ConsumeIntegralInRange(0, kinds->field_count() - 1))));
  // The store takes most of the time, and most checks come before it.
  create.mutable_spec()->set_ephemeral(input.ConsumeIntegralInRange(0, 7) != 1);
  Fill(input, *create.mutable_spec());
  if (!Send(input, call, CreateSession, create)) co_return absl::OkStatus();

  session::SessionState state = *async::Wait(session->Copy());
  // The last few bytes choose what happens to the copy.
  while (input.remaining_bytes() > 4) {
    const bool accepted = SendAny(input, call, state);
    session::SessionState after = *async::Wait(session->Copy());
    // A round whose time is up is closed by any call.
    Require(accepted || state.policy().has_rounds() || Saved(after) == Saved(state));
    state = std::move(after);
  }
  Require(ReadRecord(*session));
  ImportCopy(input, call, *session);
  if (!state.policy().has_rounds() && session->UnloadIfIdle())
    Require(Saved(*async::Wait(session->Copy())) == Saved(state));
  co_return async::Wait(session->Delete(""));
}

}  // namespace
}  // namespace gradus::rpc

// Recording the stack of each allocation is slow. ASAN_OPTIONS turns it on, to rerun an input.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __asan_default_options() { return "malloc_context_size=0"; }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  gradus::Require(gradus::async::Wait(gradus::rpc::Play(input)).ok());
  return 0;
}
