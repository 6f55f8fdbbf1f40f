# Each layer is a library that links only what it needs, so dependencies run one way.
function(gradus_core_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer_SOURCES})
  add_library(gradus_${name} STATIC ${sources})
  target_link_libraries(gradus_${name} ${layer_LINKS})
  # Library headers dominate the compile time, so a layer parses them once.
  set_target_properties(gradus_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON
                                                  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # A fused multiply-add rounds once where other CPUs round twice, so contraction would make results
  # depend on the machine. Without traps the compiler may hoist a rule's scalar arithmetic out of the
  # loop; that changes no value.
  target_compile_options(gradus_${name} PRIVATE -ffp-contract=off -fno-trapping-math)
  # At -O2, GCC leaves a loop of unknown length scalar. Vectorising one reorders no sum.
  target_compile_options(gradus_${name} PRIVATE -ftree-vectorize)
  # Arm's scalable vectors cannot be members of a class; NEON serves there.
  target_compile_definitions(gradus_${name} PRIVATE
    "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
  install(TARGETS gradus_${name} EXPORT gradus-targets)
endfunction()

gradus_core_layer(base SOURCES base/*.cc
  LINKS PUBLIC absl::inlined_vector absl::statusor fmt::fmt PRIVATE ${XXHASH_LIBRARY})
gradus_core_layer(linalg SOURCES linalg/*.cc
  LINKS PUBLIC gradus_base PRIVATE Eigen3::Eigen hwy::hwy TBB::tbb Threads::Threads)
gradus_core_layer(settings SOURCES settings/*.cc evaluation.cc LINKS PUBLIC gradus_linalg)
gradus_core_layer(elementwise SOURCES elementwise/*.cc LINKS PUBLIC gradus_settings)
gradus_core_layer(search SOURCES search/*.cc LINKS PUBLIC gradus_settings)
gradus_core_layer(differences SOURCES differences/*.cc LINKS PUBLIC gradus_settings)
gradus_core_layer(fit SOURCES fit/*.cc LINKS PUBLIC gradus_settings PRIVATE Eigen3::Eigen)
gradus_core_layer(run SOURCES run.cc registry.cc
  LINKS PUBLIC gradus_differences gradus_elementwise gradus_fit gradus_search PRIVATE hwy::hwy)
gradus_core_layer(analysis SOURCES analysis/*.cc LINKS PUBLIC gradus_run PRIVATE Eigen3::Eigen)
gradus_core_layer(format SOURCES format/*.cc
  LINKS PUBLIC gradus_run gradus_messages absl::hash)
gradus_core_layer(core SOURCES optimizer.cc LINKS PUBLIC gradus_run Eigen3::Eigen PRIVATE gradus_format)
add_library(gradus::core ALIAS gradus_core)

target_compile_features(gradus_base PUBLIC cxx_std_20)
target_include_directories(gradus_base PUBLIC $<BUILD_INTERFACE:${GRADUS_INCLUDE_DIR}>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
gradus_compile_protos(gradus_format ${PROJECT_SOURCE_DIR}/proto gradus/stored/v2/stored.proto)
# Highway compiles each of these once for every SIMD target, by having it include itself.
set_source_files_properties(linalg/dot.cc registry.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The public headers, and those that they include.
foreach(header optimizer run spec state method registry base/fields linalg/vector request
               differences/difference_state fit/fit_state search/search_state)
  get_filename_component(folder ${header} DIRECTORY)
  install(FILES ${header}.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gradus/core/${folder})
endforeach()
