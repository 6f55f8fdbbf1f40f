# One target for each layer, so that the linker keeps dependencies running one way.
function(gradus_layer name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cc)
  add_library(gradus_${name} STATIC ${sources})
  # Library headers dominate the compile time, so a layer parses them once.
  set_target_properties(gradus_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(gradus_${name} ${ARGN})
endfunction()

gradus_layer(store PUBLIC gradus_core PRIVATE SQLite::SQLite3 absl::random_random)
gradus_layer(session PUBLIC gradus_store PRIVATE spdlog::spdlog absl::random_random)
gradus_layer(rpc PUBLIC gradus_session gradus_proto PRIVATE spdlog::spdlog gRPC::grpc++_reflection)

add_executable(gradus-server main.cc flags.cc)
target_link_libraries(gradus-server PRIVATE gradus_rpc CLI11::CLI11 spdlog::spdlog)
# Reflection describes only what is linked in. No code refers to the descriptor of our services, nor
# to that of health, which gRPC serves by itself.
set_property(TARGET gradus-server PROPERTY LINK_LIBRARY_OVERRIDE_gradus_proto WHOLE_ARCHIVE)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
gradus_compile_protos(gradus-server ${GRPC_PROTO_DIR} grpc/health/v1/health.proto)
