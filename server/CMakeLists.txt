# Each layer is a library that links only what it needs, so dependencies run one way.
function(gradus_server_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc)
  add_library(gradus_${name} STATIC ${sources})
  # Library headers dominate the compile time, so a layer parses them once.
  set_target_properties(gradus_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(gradus_${name} ${ARGN})
  # In such a build GCC takes each source for a header, and warns of every lambda in a coroutine.
  target_compile_options(gradus_${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

gradus_server_layer(async PUBLIC gradus_base Threads::Threads)
gradus_server_layer(store PUBLIC gradus_base
                          PRIVATE SQLite3::SQLite3 PostgreSQL::PostgreSQL absl::random_random
                                  spdlog::spdlog)
gradus_server_layer(session PUBLIC gradus_analysis gradus_async gradus_format gradus_store
                            PRIVATE spdlog::spdlog absl::random_random)
gradus_server_layer(upgrade PUBLIC gradus_store PRIVATE gradus_session spdlog::spdlog)
# The searches of release 0.1 must give the bits that they gave then.
target_compile_options(gradus_upgrade PRIVATE -ffp-contract=off)
gradus_server_layer(salvage PUBLIC gradus_store PRIVATE gradus_session gradus_upgrade)
gradus_server_layer(engine PUBLIC gradus_store PRIVATE spdlog::spdlog)
gradus_server_layer(rpc PUBLIC gradus_session gradus_proto
                        PRIVATE Eigen3::Eigen OpenSSL::Crypto prometheus-cpp::core spdlog::spdlog)
gradus_compile_protos(gradus_rpc ${CMAKE_CURRENT_SOURCE_DIR}/rpc/protocols
                      "grpc/health/v1/health.proto;grpc/reflection/v1alpha/reflection.proto")
target_include_directories(gradus_rpc SYSTEM PRIVATE ${BOOST_HEADERS})
# Boost.Beast is slow to compile, and one file alone needs it.
set_source_files_properties(rpc/http.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -w)
# Descriptors are found by name, and no code refers to that of the services.
target_link_options(gradus_rpc INTERFACE
                    LINKER:--undefined=descriptor_table_gradus_2fv1_2fservice_2eproto)

add_library(gradus_flags STATIC flags.cc process.cc)
target_link_libraries(gradus_flags PUBLIC gradus_session
  PRIVATE CLI11::CLI11 gRPC::grpc++ nlohmann_json::nlohmann_json spdlog::spdlog tomlplusplus::tomlplusplus)

add_executable(gradus-server front.cc main.cc supervisor.cc)
set_target_properties(gradus-server PROPERTIES UNITY_BUILD ON)
target_link_libraries(gradus-server PRIVATE gradus_engine gradus_flags gradus_rpc gradus_salvage
                                            gradus_upgrade spdlog::spdlog)
