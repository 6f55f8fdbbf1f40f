"""The server's statuses as exceptions."""

from typing import Any, cast

import grpc

from gradus.v1 import step_pb2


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
    """The step would overflow, and was not applied; or it is too far back to be kept."""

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
    """The session has stopped, has been rewound, or has been replaced by another with its id."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class ResourceExhausted(GradusError):
    """The request is past one of the server's limits."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class DataLoss(GradusError):
    """The stored session, or the export, is damaged."""

    code = grpc.StatusCode.DATA_LOSS


class NoQuorum(GradusError, TimeoutError):
    """A round timed out. The contribution is kept: tell it again to go on waiting."""

    code = grpc.StatusCode.DEADLINE_EXCEEDED


class Unauthenticated(GradusError):
    """The server wants a token, does not know this one, or does not admit this user."""

    code = grpc.StatusCode.UNAUTHENTICATED


class Unavailable(GradusError, ConnectionError):
    """The server stayed out of reach. The call may have been applied; repeating it is harmless."""

    code = grpc.StatusCode.UNAVAILABLE


_CODES = {code.value[0]: code for code in grpc.StatusCode}
_BY_CODE = {kind.code: kind for kind in GradusError.__subclasses__()}


def _make(code: grpc.StatusCode, message: str, reason: str, expected_step: int) -> GradusError:
    kind = _BY_CODE.get(code, GradusError)
    error = (GradusError if kind is NoQuorum and not reason else kind)(message)
    error.code, error.reason, error.expected_step = code, reason, expected_step or None
    return error


def from_rpc(failure: grpc.RpcError) -> GradusError:
    call = cast(grpc.Call, failure)
    trailers = dict(cast("list[tuple[str, Any]]", call.trailing_metadata() or []))
    code, message = call.code(), call.details()
    # A proxy replaces the status of a call that is refused while its client is still sending.
    if "gradus-code" in trailers:
        code = _CODES[int(trailers["gradus-code"])]
        message = trailers["gradus-message-bin"].decode(errors="replace")
    expected_step = int(trailers.get("gradus-expected-step", 0))
    return _make(code, message, trailers.get("gradus-reason", ""), expected_step)


def from_batch(error: step_pb2.BatchStepResponse.Error) -> GradusError:
    return _make(_CODES[error.code], error.message, error.reason, error.expected_step)
