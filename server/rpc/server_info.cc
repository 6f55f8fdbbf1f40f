#include "gradus/server/rpc/handlers.h"

namespace gradus::rpc {

absl::Status GetServerInfo(const Call& call, const v1::GetServerInfoRequest& /*request*/,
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
    out.set_takes_bounds(method.takes_bounds);
    const bool learns_rate = std::ranges::count(method.hyperparameters, "hyper_learning_rate",
                                                &core::Hyperparameter::name) > 0;
    out.set_element_wise(method.element_wise);
    out.set_takes_schedule(method.element_wise && !learns_rate);
    out.set_takes_rows(method.element_wise && !learns_rate);
    out.set_adapts_rate(!method.element_wise || learns_rate);
    out.set_needs_products(method.name == "cg_linear");
    out.set_needs_values(!method.element_wise && !out.needs_products());
    for (const core::Hyperparameter& row : method.hyperparameters) {
      auto& hyperparameter = *out.add_hyperparameters();
      hyperparameter.set_name(std::string(row.name));
      hyperparameter.set_range(row.range.ToString());
      if (row.default_value) hyperparameter.set_default_value(*row.default_value);
    }
  }
  return absl::OkStatus();
}

}  // namespace gradus::rpc
