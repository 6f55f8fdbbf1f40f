file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(gradus_client STATIC ${sources})
add_library(gradus::client ALIAS gradus_client)
set_target_properties(gradus_client PROPERTIES EXPORT_NAME client POSITION_INDEPENDENT_CODE ON
                                               UNITY_BUILD ON)
target_compile_features(gradus_client PUBLIC cxx_std_20)
target_link_libraries(gradus_client PUBLIC gradus_proto absl::statusor Eigen3::Eigen
                                    PRIVATE absl::random_random)

# The files that users write, read apart from the commands so that tests can link them alone.
file(GLOB sources CONFIGURE_DEPENDS cli/formats/*.cc)
add_library(gradus_formats STATIC ${sources})
target_link_libraries(gradus_formats PUBLIC gradus_core)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cc cli/commands/*.cc cli/demo/*.cc cli/load/*.cc)
add_executable(gradus ${sources})
set_target_properties(gradus PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(gradus PRIVATE gradus_client gradus_formats CLI11::CLI11)
