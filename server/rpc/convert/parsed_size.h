#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/support/byte_buffer.h>

#include "gradus/core/base/error.h"

namespace gradus::rpc {

// Gives about the memory that a message will take once it is parsed, which can be a hundred times
// its size. It refuses a message with more parts than any request needs.
absl::StatusOr<size_t> ParsedSize(grpc::ByteBuffer& buffer,
                                  const google::protobuf::Descriptor& type);

}  // namespace gradus::rpc
