// A record is a snapshot or a log entry in format 2: a protobuf header, and after it the elements
// of its vectors as raw bytes. docs/storage.md describes the format.

#pragma once

#include <string>
#include <vector>

#include "gradus/core/base/byte_source.h"
#include "gradus/core/format/messages.h"
#include "gradus/stored/v2/stored.pb.h"

namespace gradus::format {

namespace proto = gradus::stored::v2;

// A record shares its vectors with the state, so even that of a huge session is small in memory.
struct Record {
  std::string header;
  std::vector<core::Vector> payload;

  // Gives the bytes of the header, and then those of each vector.
  std::vector<std::string_view> parts() const;
  size_t size() const;
};

// A message with an arena of its own. That makes it quicker to build, and safe to destroy after a
// failed allocation, which can leave a oneof of a plain message pointing nowhere.
template <class T>
class OnArena {
 public:
  T& operator*() const { return *message_; }
  T* operator->() const { return message_; }

 private:
  std::unique_ptr<google::protobuf::Arena> arena_ = std::make_unique<google::protobuf::Arena>();
  T* message_ = T::default_instance().New(arena_.get());
};

// Makes one record. The caller fills in the content of `header()`, with Write for its structs.
class Encoder : public MessageWriter {
 public:
  proto::Header& header() { return *header_; }

  // Vectors that are in `previous`, the table of the record before, are referred to and not
  // repeated.
  Record Finish(const VectorTable& previous = {});

 private:
  friend class Decoder;
  OnArena<proto::Header> header_;
};

// One record that has been read.
class Decoder {
 public:
  // Parses `header`, whose checksum the caller has verified, and reads and verifies the payload.
  // `previous` is the table of the record before. Anything from a later release is refused.
  static absl::StatusOr<Decoder> Read(std::string_view header, const core::ByteSource& payload,
                                      const VectorTable& previous = {});

  // What reading the record of `encoder` would give.
  explicit Decoder(Encoder&& encoder)
      : header_(std::move(encoder.header_)), table_(std::move(encoder.table())) {}

  const proto::Header& header() const { return *header_; }
  const VectorTable& table() const { return table_; }
  MessageReader reader() const { return MessageReader(table_.vectors()); }

 private:
  Decoder() = default;

  OnArena<proto::Header> header_;
  VectorTable table_;
};

// The length of the payload that a header describes. It is a lower limit if that is absurd.
size_t PayloadBytes(const proto::Header& header);

// Checks a record's payload against its header, without reading what they mean.
absl::Status CheckPayload(std::string_view header, std::string_view payload);

// Parses stored bytes, and refuses anything in them that comes from a later release.
absl::Status ParseStored(std::string_view bytes, Message& message);

}  // namespace gradus::format
