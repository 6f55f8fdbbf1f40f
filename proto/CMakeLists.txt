# Adds to `target` the C++ for `protos`, which are named relative to `root`. They may import the
# API's files, as "gradus/v1/step.proto" for example.
function(gradus_compile_protos target root protos)
  list(TRANSFORM protos PREPEND ${root}/ OUTPUT_VARIABLE inputs)
  list(TRANSFORM protos REPLACE "(.*)\\.proto$" "${GRADUS_INCLUDE_DIR}/\\1" OUTPUT_VARIABLE stems)
  list(TRANSFORM stems APPEND .pb.cc OUTPUT_VARIABLE sources)
  list(TRANSFORM stems APPEND .pb.h OUTPUT_VARIABLE headers)
  set(api_root ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB api CONFIGURE_DEPENDS ${api_root}/gradus/v1/*.proto)
  add_custom_command(OUTPUT ${sources} ${headers} DEPENDS ${inputs} ${api}
    COMMAND protobuf::protoc -I ${root} -I ${api_root} --cpp_out ${GRADUS_INCLUDE_DIR} ${inputs})
  target_sources(${target} PRIVATE ${sources} ${headers})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# The messages are a library of their own, so that core can use them without linking gRPC.
# Their files cannot be compiled as one unit, because protoc gives each the same static names.
file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} gradus/v1/*.proto)
add_library(gradus_messages STATIC)
gradus_compile_protos(gradus_messages ${CMAKE_CURRENT_SOURCE_DIR} "${protos}")
set_target_properties(gradus_messages PROPERTIES EXPORT_NAME messages POSITION_INDEPENDENT_CODE ON)
target_include_directories(gradus_messages PUBLIC $<BUILD_INTERFACE:${GRADUS_INCLUDE_DIR}>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(gradus_messages PUBLIC protobuf::libprotobuf)

set(service ${CMAKE_CURRENT_SOURCE_DIR}/gradus/v1/service.proto)
set(stubs ${GRADUS_INCLUDE_DIR}/gradus/v1/service.grpc.pb)
add_custom_command(OUTPUT ${stubs}.cc ${stubs}.h DEPENDS ${service}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --grpc_out ${GRADUS_INCLUDE_DIR}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${service})
set_source_files_properties(${stubs}.cc PROPERTIES COMPILE_OPTIONS -w)

add_library(gradus_proto STATIC frame.cc ${stubs}.cc ${stubs}.h)
set_target_properties(gradus_proto PROPERTIES EXPORT_NAME proto POSITION_INDEPENDENT_CODE ON)
target_link_libraries(gradus_proto PUBLIC gradus_messages gRPC::grpc++)
