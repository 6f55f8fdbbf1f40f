#pragma once

#include <optional>

#include "gradus/server/rpc/convert/messages.h"
#include "gradus/server/rpc/handlers/handlers.h"
#include "gradus/server/session/creation.h"
#include "gradus/v1/lifecycle.pb.h"

namespace gradus::rpc {

// A request to create, update or fork a session, gathered from one message or from many. Only the
// bounds, the scales and the initial point may come in chunks.
template <class Request>
class Upload {
 public:
  explicit Upload(const Call& call)
      : call_(call),
        start_("initial_point", call.sessions.limits().max_dimension, core::kOverLimit),
        lower_("bounds.lower", call.sessions.limits().max_dimension, core::kOverLimit),
        upper_("bounds.upper", call.sessions.limits().max_dimension, core::kOverLimit),
        scales_("scales", call.sessions.limits().max_dimension, core::kOverLimit) {}

  // One of these two gathers the request. The first takes the vectors out of `message`.
  Handled Take(Request& message) {
    GRADUS_CO_RETURN_IF_ERROR(co_await Add(message));
    co_return co_await Finish();
  }

  Handled Read(Stream& stream) {
    bool ends_with_start = false;
    while (true) {
      const format::OnArena<Request> message;
      GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await stream.Read(*message));
      if (!received) break;
      if constexpr (kHasStart) ends_with_start = message->has_initial_point();
      GRADUS_CO_RETURN_IF_ERROR(co_await Add(*message));
    }
    GRADUS_CO_RETURN_IF_ERROR(co_await stream.CheckClientIsThere());
    if (!more_) {
      // A proxy ends a stream that has been cut as if it were whole, and resets it just afterwards.
      // A stream that ends with its initial point is most unlikely to have been cut.
      const std::chrono::milliseconds pause(ends_with_start ? 10 : 250);
      async::Signal none(call_.sessions.scheduler());
      async::Wakeup wakeup(none, async::Clock::now() + pause, call_.ended);
      co_await wakeup;
      if (call_.ended.stop_requested()) co_return ClientLeft();
    }
    co_return co_await Finish();
  }

  Request request;  // Its vectors have been taken out, and are in the members below.
  core::Vector start;
  bool is_start_raw = false;
  VectorChanges vectors;

 private:
  static constexpr bool kHasStart = std::is_same_v<Request, v1::CreateSessionRequest>;

  Handled Add(Request& message) {
    GRADUS_CO_RETURN_IF_ERROR(CheckKnownFields(message));
    if (more_ == false) co_return core::Error(core::kBadRequest, "a message follows the last");
    if (message.has_more()) more_ = message.more();
    message.clear_more();
    const size_t size = message.ByteSizeLong();
    received_bytes_ += size;
    size_t promised_bytes = 0;
    if constexpr (kHasStart) {
      // A session that is too large is refused before its start has been sent.
      GRADUS_CO_RETURN_IF_ERROR(
          session::CheckDimension(call_.sessions.limits(), message.dimension()));
      if (request.dimension() > 0 && message.has_initial_point() && !start_.has_begun()) {
        start_.Expect(request.dimension());
        promised_bytes = request.dimension() * WidthOf(message.initial_point().raw_type());
      }
    }
    GRADUS_CO_RETURN_IF_ERROR(
        co_await call_.Hold(std::max(received_bytes_, received_bytes_ - size + promised_bytes)));
    co_await call_.ComputeIfLarge(size);
    if constexpr (kHasStart) {
      if (message.has_initial_point())
        GRADUS_CO_RETURN_IF_ERROR(start_.Add(message.initial_point()));
      message.clear_initial_point();
    }
    const v1::Bounds& sides = message.spec().bounds();
    if (sides.has_lower()) GRADUS_CO_RETURN_IF_ERROR(lower_.Add(sides.lower()));
    if (sides.has_upper()) GRADUS_CO_RETURN_IF_ERROR(upper_.Add(sides.upper()));
    if (message.spec().has_scales())
      GRADUS_CO_RETURN_IF_ERROR(scales_.Add(message.spec().scales()));
    message.mutable_spec()->clear_bounds();
    message.mutable_spec()->clear_scales();
    if (message.spec().ByteSizeLong() == 0) message.clear_spec();
    if (!std::exchange(begun_, true)) {
      request = message;
    } else if (message.ByteSizeLong() > 0) {
      co_return core::Error(core::kBadRequest,
                            "later messages may carry only {}spec.bounds and spec.scales",
                            kHasStart ? "initial_point, " : "");
    }
    co_return absl::OkStatus();
  }

  Handled Finish() {
    if (more_ == true)
      co_return core::Error(core::kBadRequest,
                            "the request is cut short: `more` is set and nothing follows");
    co_await call_.ComputeIfLarge(received_bytes_);
    is_start_raw = start_.format() != kValues;
    GRADUS_CO_ASSIGN_OR_RETURN(start, start_.Finish());
    GRADUS_CO_RETURN_IF_ERROR(FinishSetting(lower_, vectors.lower));
    GRADUS_CO_RETURN_IF_ERROR(FinishSetting(upper_, vectors.upper));
    co_return FinishSetting(scales_, vectors.scales);
  }

  static absl::Status FinishSetting(VectorAssembler& chunks, std::optional<core::Vector>& out) {
    GRADUS_ASSIGN_OR_RETURN(const core::Vector vector, chunks.Finish());
    if (chunks.has_begun()) out = vector.As(core::DataType::kFloat64);
    return absl::OkStatus();
  }

  const Call& call_;
  VectorAssembler start_;
  VectorAssembler lower_;
  VectorAssembler upper_;
  VectorAssembler scales_;
  size_t received_bytes_ = 0;
  bool begun_ = false;
  std::optional<bool> more_;
};

// These make a handler of a whole request into the handlers of its two calls.
template <class Request, class Response>
using UploadHandler = Handled (*)(const Call&, const Upload<Request>&, Response&);

template <class Request, class Response>
Handled FromMessage(UploadHandler<Request, Response> handler, const Call& call, Request& message,
                    Response& response) {
  Upload<Request> upload(call);
  GRADUS_CO_RETURN_IF_ERROR(co_await upload.Take(message));
  co_return co_await handler(call, upload, response);
}

template <class Request, class Response>
Handled FromStream(UploadHandler<Request, Response> handler, const Call& call, Stream& stream,
                   Response& response) {
  Upload<Request> upload(call);
  GRADUS_CO_RETURN_IF_ERROR(co_await upload.Read(stream));
  co_return co_await handler(call, upload, response);
}

}  // namespace gradus::rpc
