# The yardsticks get every advantage. Core itself is built for any CPU.
set(native -O3 -march=native -fno-math-errno -Wno-maybe-uninitialized -Wno-uninitialized)

add_executable(kernel_bench kernels.cc)
target_link_libraries(kernel_bench PRIVATE gradus_core benchmark::benchmark_main)
target_compile_options(kernel_bench PRIVATE ${native})

add_executable(raw_tcp raw_tcp.cc)
target_compile_options(raw_tcp PRIVATE ${native})

add_executable(echo_server echo_server.cc)
target_link_libraries(echo_server PRIVATE gradus_proto)
