#include "gradus/server/rpc/convert/vectors.h"

#include <Eigen/Core>
#include <algorithm>

namespace gradus::rpc {
namespace {

// Calls `function` with a zero of Eigen's type for a 16-bit format.
void WithHalf(WireFormat format, auto function) {
  if (format == v1::DATA_TYPE_FLOAT16) {
    function(Eigen::half());
  } else {
    function(Eigen::bfloat16());
  }
}

core::DataType HolderOf(WireFormat format) {
  return WidthOf(format) == sizeof(double) ? core::DataType::kFloat64 : core::DataType::kFloat32;
}

// Gives the next value of a floating-point type, upwards or downwards.
template <class Narrow>
Narrow Neighbour(Narrow value, bool upwards) {
  using Bits = std::conditional_t<sizeof(Narrow) == 2, uint16_t, uint32_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  const auto bits = Eigen::numext::bit_cast<Bits>(value);
  const Bits next = (bits & ~kSign) == 0 ? (upwards ? 1 : kSign | 1)
                                         : (upwards == ((bits & kSign) == 0) ? bits + 1 : bits - 1);
  return Eigen::numext::bit_cast<Narrow>(next);
}

template <class Narrow>
absl::StatusOr<core::Vector> RoundTo(const session::ShownPoint& shown, std::string_view type_name) {
  const auto& [point, bounds, is_compared] = shown;
  const auto side = [](const core::Vector& values, size_t i, double unbounded) {
    return values.empty() ? unbounded : core::EntryFor(values, i);
  };
  core::Vector rounded = core::Vector::Allocate(core::DataType::kFloat32, point.size());
  const std::span<float> out = rounded.mutable_values<float>();
  for (size_t i = 0; i < out.size(); ++i) {
    const double x = point[i];
    const double lower = side(bounds.lower, i, -INFINITY);
    const double upper = side(bounds.upper, i, INFINITY);
    const auto narrow = static_cast<Narrow>(static_cast<float>(x));
    out[i] = static_cast<float>(narrow);
    if (out[i] == x) continue;
    const bool overflows = std::isinf(out[i]);
    if (out[i] < lower || out[i] > upper)
      out[i] = static_cast<float>(Neighbour(narrow, out[i] < lower));
    const bool is_inside = std::isfinite(out[i]) && out[i] >= lower && out[i] <= upper;
    if (!overflows && is_inside && !(is_compared && sizeof(Narrow) == 2)) continue;
    const char* fault = overflows   ? "it is too large"
                        : is_inside ? "a line search or a tolerance needs the very point"
                                    : "no value of that type is inside its bounds";
    return core::Error(core::kOverflow,
                       "{} cannot hold {} at index {} of the point: {}; use a wider type",
                       type_name, x, i, fault);
  }
  return rounded;
}

}  // namespace

absl::Status CheckFormat(WireFormat format, std::string_view field) {
  if (v1::DataType_IsValid(format)) return absl::OkStatus();
  return core::Error(core::kBadRequest,
                     "{} names data type {}; it must be FLOAT64, FLOAT32, BFLOAT16 or FLOAT16",
                     field, static_cast<int>(format));
}

size_t WidthOf(WireFormat format) {
  if (format == kValues || format == v1::DATA_TYPE_FLOAT64) return 8;
  return format == v1::DATA_TYPE_FLOAT32 ? 4 : 2;
}

absl::Status VectorAssembler::CheckForm(const v1::Vector& chunk, size_t raw_bytes) {
  GRADUS_RETURN_IF_ERROR(CheckFormat(chunk.raw_type(), field_));
  const WireFormat format =
      chunk.raw_type() == kValues && chunk.values().empty() ? format_ : chunk.raw_type();
  if (!chunk.values().empty() && (format != kValues || raw_bytes > 0)) {
    return core::Error(core::kBadRequest, "{} has both values and raw or raw_type; send one form",
                       field_);
  }
  if (raw_bytes > 0 && format == kValues)
    return core::Error(core::kBadRequest, "{}.raw needs raw_type", field_);
  if (started_ && (!more_ || format != format_)) {
    return core::Error(core::kBadRequest, "{} has a chunk {}", field_,
                       more_ ? "in another form than its first" : "after its last");
  }
  if (raw_bytes % WidthOf(format) != 0) {
    return core::Error(core::kWrongLength, "{}.raw has {} bytes, and each element takes {}", field_,
                       raw_bytes, WidthOf(format));
  }
  format_ = format;
  return absl::OkStatus();
}

absl::Status VectorAssembler::Add(const v1::Vector& chunk) {
  const std::string_view raw = chunk.raw();
  return Add(chunk, {&raw, 1});
}

absl::Status VectorAssembler::Add(const v1::Vector& chunk, std::span<const std::string_view> raw) {
  size_t raw_bytes = 0;
  for (const std::string_view part : raw) raw_bytes += part.size();
  GRADUS_RETURN_IF_ERROR(CheckForm(chunk, raw_bytes));
  const size_t width = WidthOf(format_);
  const size_t size = size_ + chunk.values().size() + raw_bytes / width;
  if (size > most_) {
    return core::Error(too_long_, "{} has {}{} values; the most it can have is {}{}", field_,
                       chunk.more() ? "over " : "", size, most_,
                       too_long_.code == core::kOverLimit.code ? " (--max-dimension)" : "");
  }
  if (!started_ && (expect_all_ || !chunk.more())) {
    storage_ = core::Vector::Allocate(HolderOf(format_), expect_all_ ? most_ : size);
  } else if (!started_) {
    queue_.emplace();
  }
  size_t offset = size_ * width;
  const auto append = [&](std::string_view bytes) {
    if (queue_) return queue_->Add(bytes);
    offset += bytes.copy(storage_.mutable_bytes() + offset, bytes.size());
  };
  append({reinterpret_cast<const char*>(chunk.values().data()),
          chunk.values().size() * sizeof(double)});
  std::ranges::for_each(raw, append);
  size_ = size;
  started_ = true;
  more_ = chunk.more();
  return absl::OkStatus();
}

absl::StatusOr<core::Vector> VectorAssembler::Finish() {
  if (more_)
    return core::Error(core::kBadRequest, "{} is cut short: `more` is set and no chunk follows",
                       field_);
  if (queue_) {
    storage_ = core::Vector::Allocate(HolderOf(format_), size_);
    GRADUS_RETURN_IF_ERROR(
        core::ReadExactly(queue_->Source(), {storage_.mutable_bytes(), size_ * WidthOf(format_)}));
  }
  const core::Vector storage = std::exchange(storage_, {});
  if (WidthOf(format_) > 2) return storage.Slice(0, size_);
  core::Vector wide = core::Vector::Allocate(core::DataType::kFloat32, size_);
  WithHalf(format_, [&]<class Half>(Half) {
    std::ranges::transform(storage.values<Half>().first(size_),
                           wide.mutable_values<float>().begin(),
                           [](Half half) { return static_cast<float>(half); });
  });
  return wide;
}

absl::StatusOr<core::Vector> FromProto(const v1::Vector& vector, std::string_view field) {
  VectorAssembler assembler(field, core::kMaxDimension, core::kOverLimit);
  GRADUS_RETURN_IF_ERROR(assembler.Add(vector));
  return assembler.Finish();
}

void ToProto(const core::Vector& vector, WireFormat format, v1::Vector& out) {
  const core::Vector converted = vector.As(HolderOf(format));
  out.set_raw_type(format);
  if (format == kValues) {
    const auto values = converted.values<double>();
    out.mutable_values()->Assign(values.data(), values.data() + values.size());
  } else if (WidthOf(format) > 2) {
    out.mutable_raw()->assign(converted.bytes());
  } else {
    out.mutable_raw()->resize(2 * converted.size());
    WithHalf(format, [&]<class Half>(Half) {
      std::ranges::transform(converted.values<float>(),
                             reinterpret_cast<Half*>(out.mutable_raw()->data()),
                             [](float value) { return Half(value); });
    });
  }
}

absl::StatusOr<core::Vector> RoundForWire(const session::ShownPoint& shown, WireFormat format) {
  if (WidthOf(format) >= core::SizeOf(shown.point.type())) return shown.point;
  if (format == v1::DATA_TYPE_FLOAT32) return RoundTo<float>(shown, "float32");
  return format == v1::DATA_TYPE_FLOAT16 ? RoundTo<Eigen::half>(shown, "float16")
                                         : RoundTo<Eigen::bfloat16>(shown, "bfloat16");
}

core::Vector Chunks::Next() {
  // A chunk is under 1 MiB in any format, and small enough that sending and receiving overlap.
  constexpr size_t kChunkElements = 65'000;
  const size_t size = std::min(kChunkElements, vector_.size() - taken_);
  begun_ = true;
  taken_ += size;
  return vector_.Slice(taken_ - size, size);
}

}  // namespace gradus::rpc
