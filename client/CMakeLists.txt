file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(gradus_client STATIC ${sources})
add_library(gradus::client ALIAS gradus_client)
set_target_properties(gradus_client PROPERTIES EXPORT_NAME client POSITION_INDEPENDENT_CODE ON
                                               UNITY_BUILD ON)
target_compile_features(gradus_client PUBLIC cxx_std_20)
target_link_libraries(gradus_client PUBLIC gradus_proto absl::statusor Eigen3::Eigen
                                    PRIVATE absl::random_random)
