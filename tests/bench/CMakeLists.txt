add_executable(kernel_bench kernels.cc)
target_link_libraries(kernel_bench PRIVATE gradus_core benchmark::benchmark_main)
# The yardsticks get every advantage. Core itself is built for any CPU.
target_compile_options(kernel_bench PRIVATE -O3 -march=native -Wno-maybe-uninitialized -Wno-uninitialized)

add_executable(durable_bench durable.cc)
target_link_libraries(durable_bench PRIVATE gradus_client fmt::fmt)
