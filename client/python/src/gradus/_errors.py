"""The server's statuses as exceptions."""

from typing import cast

import grpc


class GradusError(Exception):
    """A call failed. The message is the server's.

    `reason` is the server's name for the cause, such as "NOT_FINITE". It is empty if the error
    did not come from the server itself.
    """

    code: grpc.StatusCode = grpc.StatusCode.UNKNOWN
    reason: str = ""
    expected_step: int | None = None


class InvalidArgument(GradusError, ValueError):
    """The request is wrong, and changed nothing."""

    code = grpc.StatusCode.INVALID_ARGUMENT


class OutOfRange(GradusError, OverflowError):
    """The step would overflow, and was not applied."""

    code = grpc.StatusCode.OUT_OF_RANGE


class NotFound(GradusError, LookupError):
    """There is no such session."""

    code = grpc.StatusCode.NOT_FOUND


class AlreadyExists(GradusError):
    """The id is taken, by a session that this request cannot resume."""

    code = grpc.StatusCode.ALREADY_EXISTS


class Aborted(GradusError):
    """The session is at another step: see `expected_step`, and `Session.refresh`."""

    code = grpc.StatusCode.ABORTED


class FailedPrecondition(GradusError):
    """The session has stopped, or has been replaced by another with its id."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class ResourceExhausted(GradusError):
    """The request is past one of the server's limits."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class DataLoss(GradusError):
    """The stored session, or the export, is damaged."""

    code = grpc.StatusCode.DATA_LOSS


class Unavailable(GradusError, ConnectionError):
    """The server stayed out of reach. The call may have been applied; repeating it is harmless."""

    code = grpc.StatusCode.UNAVAILABLE


_BY_CODE = {kind.code: kind for kind in GradusError.__subclasses__()}


def from_rpc(failure: grpc.RpcError) -> GradusError:
    call = cast(grpc.Call, failure)
    trailers = dict(cast("list[tuple[str, str]]", call.trailing_metadata() or []))
    error = _BY_CODE.get(call.code(), GradusError)(call.details())
    error.code = call.code()
    error.reason = trailers.get("gradus-reason", "")
    if "gradus-expected-step" in trailers:
        error.expected_step = int(trailers["gradus-expected-step"])
    return error
