cmake_minimum_required(VERSION 3.25)
project(gradus VERSION 0.1.0 DESCRIPTION "An optimiser as a service" LANGUAGES C CXX)

option(GRADUS_PROGRAMS "Build the server and the CLI, not just the libraries" ${PROJECT_IS_TOP_LEVEL})
option(GRADUS_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(GRADUS_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-dangling-else
                    $<$<BOOL:${GRADUS_WERROR}>:-Werror>)

include(GNUInstallDirs)
find_package(absl CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
# Today's protobuf must be found through its own package file, which names the parts of Abseil that
# it needs. Debian 12's has no such file.
find_package(Protobuf CONFIG QUIET)
if(Protobuf_FOUND)
  set(protobuf_mode CONFIG)
else()
  set(protobuf_mode MODULE)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
find_package(TBB CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

# Headers are spelt <gradus/core/...> in this tree and once installed.
set(GRADUS_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${GRADUS_INCLUDE_DIR}/gradus)
foreach(folder client core proto server tests)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${GRADUS_INCLUDE_DIR}/gradus/${folder} SYMBOLIC)
endforeach()

add_compile_definitions(GRADUS_VERSION="${PROJECT_VERSION}")
# Whatever a folder installs belongs to the package gradus-dev, unless it names another component.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME dev)
add_subdirectory(proto)
add_subdirectory(core)
add_subdirectory(client)
if(GRADUS_PROGRAMS)
  # Only headers of Boost are used, which some packages ship with no CMake config.
  find_path(BOOST_HEADERS boost/tokenizer.hpp REQUIRED)
  find_package(CLI11 CONFIG REQUIRED)
  find_package(nlohmann_json CONFIG REQUIRED)
  find_package(OpenSSL REQUIRED)
  find_package(PostgreSQL REQUIRED)
  find_package(prometheus-cpp CONFIG REQUIRED)
  find_package(spdlog CONFIG REQUIRED)
  find_package(SQLite3 REQUIRED)
  # Debian's CMake knows the library only by a name that today's CMake deprecates.
  if(NOT TARGET SQLite3::SQLite3)
    add_library(SQLite3::SQLite3 ALIAS SQLite::SQLite3)
  endif()
  find_package(tomlplusplus CONFIG REQUIRED)
  add_subdirectory(server)
  add_subdirectory(client/cli)
  install(TARGETS gradus gradus-server COMPONENT programs)
  install(FILES docker/gradus-server.service DESTINATION lib/systemd/system COMPONENT programs)
endif()
if(GRADUS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

install(TARGETS gradus_messages gradus_proto gradus_client EXPORT gradus-targets)
install(DIRECTORY client ${GRADUS_INCLUDE_DIR}/gradus/v1 proto/gradus/v1
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gradus
        FILES_MATCHING PATTERN *.h PATTERN *.proto
        REGEX "/client/(cli|examples|python|connection.h|engine.h|step_stream.h)$" EXCLUDE)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(gradus-config-version.cmake COMPATIBILITY SameMinorVersion)
file(CONFIGURE OUTPUT gradus-config.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
find_dependency(Eigen3 CONFIG)
find_dependency(fmt CONFIG)
find_dependency(hwy CONFIG)
find_dependency(Protobuf @protobuf_mode@)
find_dependency(gRPC CONFIG)
find_dependency(TBB CONFIG)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/gradus-targets.cmake)
]])
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gradus)
install(EXPORT gradus-targets NAMESPACE gradus:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/gradus-config.cmake
              ${PROJECT_BINARY_DIR}/gradus-config-version.cmake DESTINATION ${package_dir})

# `ninja package` makes two Debian packages: gradus, the programs, and gradus-dev, the libraries.
if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Gradus maintainers")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEB_COMPONENT_INSTALL ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME gradus)
  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "libabsl-dev, libeigen3-dev, libfmt-dev, libgrpc++-dev, \
libhwy-dev, libprotobuf-dev, libtbb-dev, libxxhash-dev, protobuf-compiler-grpc")
  include(CPack)
endif()
