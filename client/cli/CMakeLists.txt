# The files that users write, read apart from the commands so that tests can link them alone.
file(GLOB sources CONFIGURE_DEPENDS formats/*.cc)
add_library(gradus_formats STATIC ${sources})
target_link_libraries(gradus_formats PUBLIC gradus_core)

file(GLOB sources CONFIGURE_DEPENDS *.cc commands/*.cc demo/*.cc load/*.cc)
add_executable(gradus ${sources})
set_target_properties(gradus PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(gradus PRIVATE gradus_client gradus_formats CLI11::CLI11)
