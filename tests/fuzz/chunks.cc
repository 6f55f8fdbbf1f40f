// Frames and chunk assembly. A frame must read as protobuf itself reads the same bytes.

#include <fuzzer/FuzzedDataProvider.h>
#include <google/protobuf/stubs/logging.h>
#include <grpcpp/completion_queue.h>

#include "gradus/proto/frame.h"
#include "gradus/server/rpc/convert/parsed_size.h"
#include "gradus/server/rpc/convert/vectors.h"
#include "gradus/tests/fuzz/require.h"

namespace gradus::rpc {
namespace {

void Feed(FuzzedDataProvider& input, VectorAssembler& assembler) {
  // A long field in front makes it a frame whose payload is not copied.
  v1::StepRequest padding;
  if (input.ConsumeBool()) padding.set_session_uid(std::string(wire::kSmallPayload, 'u'));
  const std::string tail = input.ConsumeRandomLengthString();
  const std::string bytes = padding.SerializeAsString() + tail;
  const size_t cut = bytes.size() - input.ConsumeIntegralInRange<size_t>(0, tail.size());
  const std::array slices{grpc::Slice(bytes.substr(0, cut)), grpc::Slice(bytes.substr(cut))};
  grpc::ByteBuffer buffer(slices.data(), slices.size());

  ParsedSize(buffer, *v1::StepRequest::descriptor()).IgnoreError();
  wire::RequestFrame frame;
  v1::StepRequest plain;
  if (!frame.ReadFrom(buffer).ok()) return;
  const auto parts = frame.Raw(frame.message.gradient());
  assembler.Add(frame.message.gradient(), parts).IgnoreError();
  if (!plain.ParseFromString(bytes)) return;
  std::string raw;
  for (const std::string_view part : parts) raw += part;
  Require(raw == plain.gradient().raw() && frame.message.step() == plain.step() &&
          frame.message.gradient().raw_type() == plain.gradient().raw_type());
}

}  // namespace
}  // namespace gradus::rpc

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto* const kStartsGrpc = new grpc::CompletionQueue;
  const google::protobuf::LogSilencer quiet;
  FuzzedDataProvider input(data, size);
  const auto most = input.ConsumeIntegralInRange<size_t>(0, 64);
  gradus::rpc::VectorAssembler assembler("vector", most, gradus::core::kWrongLength);
  if (input.ConsumeBool()) assembler.Expect(most);
  while (input.remaining_bytes() > 0) gradus::rpc::Feed(input, assembler);
  gradus::Require(kStartsGrpc != nullptr &&
                  assembler.Finish().value_or(gradus::core::Vector()).size() <= most);
  return 0;
}
