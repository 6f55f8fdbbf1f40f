# The second toolchain: all that `./dev demo` and `./dev test` need, for any Linux and without root.
# `./dev` installs it in build/conda, and installs it again when the list changes. It reads one
# package from each line, so write a version with no spaces.
#
# The compiler, and the libraries whose releases often break source, are held to the versions that
# CI tests. The version of gRPC decides those of protobuf and Abseil.
# conda-forge has no HAProxy, so the tests take the system's.
name: gradus
channels:
  - conda-forge
dependencies:
  # These build the tree.
  - binutils
  - ccache
  - cmake>=3.25
  - gcc=15
  - gxx=15
  - ninja
  - patchelf
  - pkg-config
  # This is the oldest glibc that the libraries below run on, and so that of the engine's wheel.
  - sysroot_linux-64=2.17
  # The libraries and the programs link these.
  - cli11=2
  - eigen=5
  - fmt=12
  - libabseil
  - libboost-headers
  - libgrpc=1.83
  - libhwy=1.4
  - libpq
  - libprotobuf
  - libsqlite[build_number='>=100'] # These builds need no ICU, which would double the engine's wheel.
  - nlohmann_json=3
  - openssl
  - prometheus-cpp=1
  - spdlog>=1.15,<2
  - tbb-devel
  - tomlplusplus=3
  - xxhash
  - zlib
  # Only the tests and the benchmarks use these.
  - benchmark
  - git
  - gmock
  - gtest
  - postgresql
  - python=3.13
  - rapidcheck
  - strace
