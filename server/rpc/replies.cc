#include "gradus/server/rpc/replies.h"

#include <google/protobuf/util/time_util.h>

#include "gradus/server/rpc/specs.h"

namespace gradus::rpc {

// The API's enums are core's, after a zero that means unset.
static_assert(v1::WANT_PRODUCT == 1 + static_cast<int>(core::Want::kProduct));
static_assert(v1::SESSION_STATE_STALLED == 1 + static_cast<int>(core::RunState::kStalled));

v1::Want ToProto(core::Want want) { return static_cast<v1::Want>(1 + static_cast<int>(want)); }

void ToProto(const core::Progress& progress, v1::Progress& out) {
  out.set_state(static_cast<v1::SessionState>(1 + static_cast<int>(progress.state)));
  if (!progress.running()) out.set_stop_reason(progress.stop_reason);
  out.set_steps(progress.steps);
  out.set_iterations(progress.iterations);
  if (progress.value) out.set_value(*progress.value);
  if (progress.gradient_norm) out.set_gradient_norm(*progress.gradient_norm);
  if (progress.learning_rate) out.set_learning_rate(*progress.learning_rate);
}

void ToProto(const session::Info& info, v1::Session& out) {
  using google::protobuf::util::TimeUtil;
  out.set_id(info.id);
  if (info.uid.empty()) {
    out.mutable_progress()->set_stop_reason("its stored head is damaged");
    return;
  }
  out.set_uid(info.uid);
  *out.mutable_spec() = ToProto(info.settings);
  out.set_dimension(info.dimension);
  ToProto(info.progress, *out.mutable_progress());
  *out.mutable_create_time() = TimeUtil::MicrosecondsToTimestamp(info.create_time);
  *out.mutable_update_time() = TimeUtil::MicrosecondsToTimestamp(info.update_time);
  out.set_revision(info.revision);
}

absl::Status Describe(session::Session& session, v1::Session& out) {
  GRADUS_ASSIGN_OR_RETURN(const session::Info info, session.View("", [](const session::Ledger& it) {
    return it.Describe();
  }));
  ToProto(info, out);
  return absl::OkStatus();
}

}  // namespace gradus::rpc
