file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(gradus_core STATIC ${sources})
add_library(gradus::core ALIAS gradus_core)
set_target_properties(gradus_core PROPERTIES EXPORT_NAME core POSITION_INDEPENDENT_CODE ON)
target_compile_features(gradus_core PUBLIC cxx_std_20)
target_include_directories(gradus_core PUBLIC $<BUILD_INTERFACE:${GRADUS_INCLUDE_DIR}>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(gradus_core
  PUBLIC absl::inlined_vector absl::statusor Eigen3::Eigen fmt::fmt
  PRIVATE hwy::hwy Threads::Threads ${XXHASH_LIBRARY})

# A fused multiply-add rounds once where other CPUs round twice, so contraction would make results
# depend on the machine. Without traps the compiler may hoist a rule's scalar arithmetic out of the
# loop; that changes no value.
target_compile_options(gradus_core PRIVATE -ffp-contract=off -fno-trapping-math)
# Arm's scalable vectors cannot be members of a class; NEON serves there.
target_compile_definitions(gradus_core PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
