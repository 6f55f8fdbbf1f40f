# One target for each layer, so that the linker keeps dependencies running one way.
function(gradus_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc)
  add_library(gradus_${name} STATIC ${sources})
  # Library headers dominate the compile time, so a layer parses them once.
  set_target_properties(gradus_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(gradus_${name} ${ARGN})
endfunction()

gradus_layer(store PUBLIC gradus_core PRIVATE SQLite::SQLite3 PostgreSQL::PostgreSQL absl::random_random)
gradus_layer(session PUBLIC gradus_store PRIVATE spdlog::spdlog absl::random_random)
gradus_layer(rpc PUBLIC gradus_session gradus_proto
                 PRIVATE OpenSSL::Crypto prometheus-cpp::pull spdlog::spdlog)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
gradus_compile_protos(gradus_rpc ${GRPC_PROTO_DIR}
                      "grpc/health/v1/health.proto;grpc/reflection/v1alpha/reflection.proto")

find_package(tomlplusplus CONFIG REQUIRED)
add_executable(gradus-server main.cc flags.cc logging.cc machine.cc)
target_link_libraries(gradus-server PRIVATE gradus_rpc CLI11::CLI11 nlohmann_json::nlohmann_json spdlog::spdlog
                                            tomlplusplus::tomlplusplus)
# Descriptors are found by name, and no code refers to that of the services.
target_link_options(gradus_rpc INTERFACE
                    LINKER:--undefined=descriptor_table_gradus_2fv1_2fservice_2eproto)
