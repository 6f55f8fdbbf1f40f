set(native -O3 -march=native -fno-math-errno -Wno-maybe-uninitialized -Wno-uninitialized)

# Twice: with Eigen and the bare loop built for any CPU, as core is, and built for this one.
foreach(name kernel_bench kernel_bench_native)
  add_executable(${name} kernels.cc)
  target_link_libraries(${name} PRIVATE gradus_core benchmark::benchmark_main)
endforeach()
target_compile_options(kernel_bench PRIVATE -O3)
target_compile_options(kernel_bench_native PRIVATE ${native})

add_executable(raw_tcp raw_tcp.cc)
target_compile_options(raw_tcp PRIVATE ${native})

add_executable(echo_server echo_server.cc)
target_link_libraries(echo_server PRIVATE gradus_proto)

add_library(tape MODULE tape.cc)
target_compile_options(tape PRIVATE -ffp-contract=off)
set_target_properties(tape PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
