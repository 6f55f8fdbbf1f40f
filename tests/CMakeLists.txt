find_package(benchmark CONFIG REQUIRED)
find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

# One program for each folder.
function(gradus_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${folder}_tests ${sources})
  set_target_properties(${folder}_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(${folder}_tests PRIVATE GRADUS_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
  target_compile_options(${folder}_tests PRIVATE -O0)
  target_link_libraries(${folder}_tests PRIVATE GTest::gmock_main ${ARGN})
  add_test(NAME ${folder} COMMAND ${folder}_tests)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=200" TIMEOUT 900)
endfunction()

gradus_tests(core gradus_core gradus_format hwy::hwy nlohmann_json::nlohmann_json rapidcheck)
gradus_tests(server gradus_session gradus_upgrade SQLite3::SQLite3 spdlog::spdlog)
gradus_tests(client gradus_client gradus_formats gradus_rpc)

add_subdirectory(bench)
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "fuzzer")
  add_subdirectory(fuzz)
endif()
