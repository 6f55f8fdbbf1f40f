#include "gradus/server/rpc/reflection.h"

#include <google/protobuf/descriptor.pb.h>
#include <grpcpp/support/method_handler.h>

#include <set>

#include "gradus/v1/service.grpc.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1alpha/reflection.pb.h"

namespace gradus::rpc {
namespace {

using Question = grpc::reflection::v1alpha::ServerReflectionRequest;
using Answer = grpc::reflection::v1alpha::ServerReflectionResponse;
using Dialogue = grpc::ServerReaderWriter<Answer, Question>;

void AddWithImports(const google::protobuf::FileDescriptor* file, std::set<std::string>& added,
                    Answer& answer) {
  if (!added.insert(file->name()).second) return;
  google::protobuf::FileDescriptorProto described;
  file->CopyTo(&described);
  file->CopyJsonNameTo(&described);
  answer.mutable_file_descriptor_response()->add_file_descriptor_proto(
      described.SerializeAsString());
  for (int i = 0; i < file->dependency_count(); ++i)
    AddWithImports(file->dependency(i), added, answer);
}

Answer AnswerTo(const Question& question) {
  Answer answer;
  *answer.mutable_original_request() = question;
  const auto* pool = google::protobuf::DescriptorPool::generated_pool();
  if (question.has_list_services()) {
    const std::string health =
        grpc::health::v1::HealthCheckRequest::descriptor()->file()->service(0)->full_name();
    for (const char* name : {v1::OptimizerService::service_full_name(),
                             v1::AnalysisService::service_full_name(), health.c_str()}) {
      answer.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (question.has_all_extension_numbers_of_type()) {  // There are none.
    answer.mutable_all_extension_numbers_response()->set_base_type_name(
        question.all_extension_numbers_of_type());
  } else if (const auto* file =
                 question.has_file_by_filename()
                     ? pool->FindFileByName(question.file_by_filename())
                     : pool->FindFileContainingSymbol(question.file_containing_symbol())) {
    std::set<std::string> added;
    AddWithImports(file, added, answer);
  } else {
    answer.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    answer.mutable_error_response()->set_error_message("there is no such file or symbol");
  }
  return answer;
}

absl::Status Reflect(const Call& /*call*/, Dialogue& stream) {
  Question question;
  while (stream.Read(&question) && stream.Write(AnswerTo(question))) {
  }
  return absl::OkStatus();
}

}  // namespace

ReflectionService::ReflectionService(Gate& gate) {
  const auto handle = [&gate](ReflectionService* /*self*/, grpc::ServerContext* context,
                              Dialogue* stream) { return gate(Reflect, context, *stream); };
  // The two versions have the same messages.
  for (const char* name : {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
                           "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        name, grpc::internal::RpcMethod::BIDI_STREAMING,
        new grpc::internal::BidiStreamingHandler<ReflectionService, Question, Answer>(handle,
                                                                                      this)));
  }
}

}  // namespace gradus::rpc
