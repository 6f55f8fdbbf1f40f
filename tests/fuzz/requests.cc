// Sequences of requests, filled in by reflection. A refusal must change nothing, and the store must
// always give back what is in memory.

#include <fuzzer/FuzzedDataProvider.h>
#include <spdlog/spdlog.h>

#include <cmath>

#include "gradus/core/format/snapshot.h"
#include "gradus/server/rpc/handlers/handlers.h"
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
          Handled (*handler)(const Call&, const Request&, Response&), Request request = {}) {
  Fill(input, request);
  Response response;
  return async::Wait(handler(call, request, response)).ok();
}

std::string Saved(session::Session& session) {
  format::Encoder encoder;
  async::Wait(session.Copy())->Write(encoder);
  const format::Record record = format::ToExport(encoder.Finish());
  return fmt::to_string(fmt::join(record.parts(), ""));
}

// Gives whether the request was accepted.
bool SendAny(FuzzedDataProvider& input, const Call& call, session::Session& session) {
  const session::SessionState state = *async::Wait(session.Copy());
  v1::StepRequest step;
  step.set_session_id("a");
  step.set_step(state.next_step());
  step.set_value(Number(input));
  for (int i = input.ConsumeBool() ? 4 : 2; i > 0; --i)
    step.mutable_gradient()->add_values(Number(input));
  v1::BatchStepRequest batch;
  v1::UpdateSessionRequest update;
  v1::DiagnoseSessionRequest diagnose;
  // A lone worker would wait for its round.
  const bool rounds =
      state.policy().has_rounds() && state.policy().workers.value_or(session::Workers()).count > 1;
  switch (input.ConsumeIntegralInRange(0, 7)) {
    case 0:
      update.set_session_id("a");
      return Send(input, call, UpdateSession, update);
    case 1:
      *batch.add_steps() = step;
      step.set_step(step.step() + 1);
      *batch.add_steps() = step;
      return Send(input, call, BatchStep, batch);
    case 2:
      diagnose.set_session_id("a");
      Send(input, call, DiagnoseSession, diagnose);
      Send(input, call, AnalyzeMomentum);
      return false;
    default:
      return !rounds && Send(input, call, Step, step);
  }
}

void Play(FuzzedDataProvider& input) {
  static const std::filesystem::path kFolder =
      std::filesystem::temp_directory_path() / "gradus-fuzz";
  static auto* const store = store::OpenSqlite(kFolder)->release();
  spdlog::set_level(spdlog::level::off);
  session::SessionTable table(*store, {.max_dimension = 100});
  Metrics metrics;
  const Call call{table, metrics};
  const session::SessionTable::Handle session = *call.Find("a");
  async::Wait(session->Delete("")).IgnoreError();

  v1::CreateSessionRequest create;
  create.set_session_id("a");
  create.set_dimension(4);
  const auto* kinds = v1::Method::descriptor();
  Fill(input, *v1::Method::GetReflection()->MutableMessage(
                  create.mutable_spec()->mutable_method(),
                  kinds->field(input.ConsumeIntegralInRange(0, kinds->field_count() - 1))));
  Fill(input, *create.mutable_spec());
  if (!Send(input, call, CreateSession, create)) return;
  for (int left = 40; left > 0 && input.remaining_bytes() > 0; --left) {
    const std::string before = Saved(*session);
    Require(SendAny(input, call, *session) || Saved(*session) == before);
  }
  const std::string in_memory = Saved(*session);
  const absl::StatusOr<format::Decoder> exported = format::ReadExport(core::FromString(in_memory));
  Require(exported.ok() && session::SessionState::Read(*exported).ok());
  session::SessionTable restarted(*store, {});
  Require(session->residence() == session::Residence::kEphemeral ||
          Saved(**restarted.Find({.id = "a"})) == in_memory);
}

}  // namespace
}  // namespace gradus::rpc

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  gradus::rpc::Play(input);
  return 0;
}
