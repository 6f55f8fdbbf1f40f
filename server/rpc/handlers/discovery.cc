// The calls by which a client finds out what this server offers.
#include <google/protobuf/descriptor.pb.h>

#include <set>

#include "gradus/server/rpc/handlers/handlers.h"
#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1alpha/reflection.pb.h"

namespace gradus::rpc {
namespace {

using ReflectionRequest = grpc::reflection::v1alpha::ServerReflectionRequest;
using ReflectionResponse = grpc::reflection::v1alpha::ServerReflectionResponse;

void AddWithImports(const google::protobuf::FileDescriptor* file,
                    std::set<const google::protobuf::FileDescriptor*>& added,
                    ReflectionResponse& response) {
  if (!added.insert(file).second) return;
  google::protobuf::FileDescriptorProto described;
  file->CopyTo(&described);
  file->CopyJsonNameTo(&described);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(
      described.SerializeAsString());
  for (int i = 0; i < file->dependency_count(); ++i)
    AddWithImports(file->dependency(i), added, response);
}

ReflectionResponse AnswerTo(const ReflectionRequest& request) {
  ReflectionResponse response;
  *response.mutable_original_request() = request;
  const auto* pool = google::protobuf::DescriptorPool::generated_pool();
  if (request.has_list_services()) {
    auto& services = *response.mutable_list_services_response();
    for (const std::string_view name : kServiceNames)
      services.add_service()->set_name(std::string(name));
    services.add_service()->set_name(
        grpc::health::v1::HealthCheckRequest::descriptor()->file()->service(0)->full_name());
  } else if (request.has_all_extension_numbers_of_type()) {
    // No message has extensions, so the list stays empty.
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else if (const auto* file =
                 request.has_file_by_filename()
                     ? pool->FindFileByName(request.file_by_filename())
                     : pool->FindFileContainingSymbol(request.file_containing_symbol())) {
    std::set<const google::protobuf::FileDescriptor*> added;
    AddWithImports(file, added, response);
  } else {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message("there is no such file or symbol");
  }
  return response;
}

}  // namespace

Handled GetServerInfo(const Call& call, const v1::GetServerInfoRequest& /*request*/,
                      v1::GetServerInfoResponse& response) {
  const session::Limits& limits = call.sessions.limits();
  response.set_version(GRADUS_VERSION);
  response.set_simd_target(std::string(core::SimdTarget()));
  response.mutable_limits()->set_max_dimension(limits.max_dimension);
  response.mutable_limits()->set_memory_bytes(limits.memory_bytes);
  response.mutable_limits()->set_max_message_bytes(limits.max_message_bytes);
  response.mutable_limits()->set_max_sessions(limits.max_sessions);
  response.mutable_limits()->set_max_streams(limits.max_streams);
  response.mutable_limits()->set_transfer_bytes(limits.transfer_bytes);
  for (const core::MethodInfo& method : core::Methods()) {
    v1::MethodInfo& out = *response.add_methods();
    out.set_name(std::string(method.name));
    out.set_summary(std::string(method.summary));
    format::ToMessage(method.capabilities, out);
    for (const core::Hyperparameter& row : method.hyperparameters) {
      auto& hyperparameter = *out.add_hyperparameters();
      hyperparameter.set_name(std::string(row.name));
      hyperparameter.set_range(row.range.ToString());
      if (row.default_value) hyperparameter.set_default_value(*row.default_value);
    }
  }
  co_return absl::OkStatus();
}

Handled Reflect(const Call& /*call*/, Stream& stream) {
  for (ReflectionRequest request;;) {
    GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await stream.Read(request));
    if (!received) co_return absl::OkStatus();
    const ReflectionResponse response = AnswerTo(request);
    GRADUS_CO_RETURN_IF_ERROR(co_await stream.Write(response));
  }
}

}  // namespace gradus::rpc
