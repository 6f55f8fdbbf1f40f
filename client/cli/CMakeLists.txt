# The readers of users' files are a library, so that tests can link them without the commands.
file(GLOB sources CONFIGURE_DEPENDS formats/*.cc)
add_library(gradus_formats STATIC ${sources})
target_link_libraries(gradus_formats PUBLIC gradus_core)
target_include_directories(gradus_formats SYSTEM PRIVATE ${BOOST_HEADERS})

file(GLOB sources CONFIGURE_DEPENDS *.cc commands/*.cc demo/*.cc load/*.cc options/*.cc
                                    output/*.cc)
add_executable(gradus ${sources})
set_target_properties(gradus PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(gradus PRIVATE gradus_client gradus_formats CLI11::CLI11)
