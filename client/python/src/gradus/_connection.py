"""The connection to a server, and the policy for sending a call again."""

import logging
import os
import threading
import time
import traceback
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc

from gradus import _engine, _forks
from gradus._channel import Credentials, Link, Metadata
from gradus._errors import (
    FailedPrecondition,
    GradusError,
    InvalidArgument,
    ResourceExhausted,
    Unavailable,
    from_rpc,
)
from gradus.v1 import server_info_pb2

T = TypeVar("T")

_LOG = logging.getLogger("gradus")


def _is_transient(error: GradusError) -> bool:
    """Whether the call may succeed if it is sent again."""
    # When a server dies behind a proxy, the call ends with one of these, and no reason.
    codes = grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN
    was_cut = error.code in codes and not error.reason
    # A server whose buffers are full cuts a call, and gives no reason either.
    if isinstance(error, ResourceExhausted) and not error.reason:
        return "larger than max" not in str(error)
    return was_cut or error.code == grpc.StatusCode.CANCELLED or isinstance(error, Unavailable)


class Connection:
    """What a client and all its sessions share. Any thread may call, and so may a forked child.

    A pickle of it has the credentials that were given, and none that came from the environment.
    """

    def __init__(
        self,
        address: str | None,
        credentials: Credentials,
        connect_timeout: float,
        retry_timeout: float,
    ) -> None:
        address = address or os.environ.get("GRADUS_SERVER") or None
        folder = _engine.folder_of(address)
        address = address or f"{_engine.DEFAULT_HOST}:{_engine.DEFAULT_PORT}"
        self.__setstate__((address, folder, credentials, connect_timeout, retry_timeout))

    def __getstate__(self) -> tuple[Any, ...]:
        return self.address, self._folder, self._given, self._connect_timeout, self._retry_timeout

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        address, self._folder, given, self._connect_timeout, self._retry_timeout = arguments
        self.address: str = address if self._folder != "" else "the default data folder"
        self._given = given
        # A folder has no address until its server has been found, and needs no TLS.
        self._target: str | None = address if self._folder is None else None
        self._credentials: Credentials = given.resolved() if self._folder is None else Credentials()
        token = urllib.parse.quote((given.resolved().token or "").strip(), safe="+/=")
        self._authorization = (("authorization", f"Bearer {token}"),) if token else ()
        # A frozen server is noticed after two of these, which is well within the caller's patience.
        self._ping_seconds = min(max(self._retry_timeout / 3, 1), 25)
        self._answered = False
        self._closed = False
        self._methods: dict[str, server_info_pb2.MethodInfo] = {}
        self._opening = threading.Lock()
        self._link: Link | None = None
        self._hold: _engine.Hold | None = None
        if self._target is not None:
            try:
                _forks.enter_call()
                self._open_link()  # Settings that are wrong are refused now.
            finally:
                _forks.leave_call()

    def metadata(self, session_id: str | None = None) -> Metadata:
        """The token, and the session's id, which proxies route by."""
        if not session_id:
            return self._authorization
        return (*self._authorization, ("gradus-session", urllib.parse.quote(session_id[:128])))

    def close(self) -> None:
        self._closed, self._hold = True, None
        if self._link is not None:
            self._link.close()

    def _open_link(self) -> Link:
        with self._opening:
            if self._link is None or self._link.is_closed:
                self._target = self._target or self._attach()
                self._link = Link(self._target, self._credentials, self._ping_seconds)
            return self._link

    def _attach(self) -> str:
        try:
            address, self._folder = _engine.attach(self._folder)
        except FailedPrecondition as refusal:
            # Once there are sessions to lose, whatever holds the folder is waited for.
            raise (Unavailable(str(refusal)) if self._answered else refusal) from None
        self.address = f"file:{self._folder}"
        self._hold = _engine.Hold(address)
        return address

    def retry(self, attempt: Callable[[Link], T], timeout: float | None = None) -> T:
        """Runs `attempt`, which must be harmless to repeat, until the server has answered it."""
        first_failure = None
        pause = 0.0  # A stream that a proxy closed while idle reopens at once.
        warned = in_doubt = False
        while True:
            if self._closed:
                raise Unavailable("the client has been closed")
            began, was_alive, link = time.monotonic(), False, None
            try:
                _forks.enter_call()
                link = self._open_link()
                if in_doubt:
                    self._probe(link, 2 * self._ping_seconds)
                was_alive = True
                result = attempt(link)
            except (grpc.RpcError, ValueError, Unavailable) as failure:
                if link is not None and link.is_closed:
                    continue  # A fork or another thread has closed it.
                if isinstance(failure, ValueError):
                    raise
                error = from_rpc(failure) if isinstance(failure, grpc.RpcError) else failure
                if (
                    self._folder is not None
                    and link
                    and isinstance(error, Unavailable)
                    and not error.reason
                ):
                    self._target = None
                    link.close()
            except KeyboardInterrupt as interrupt:
                # A frame of gRPC's may hold a lock of the whole process for as long as the traceback lives.
                traceback.clear_frames(interrupt.__traceback__)
                if link is not None:
                    link.abandon()
                raise
            else:
                self._answered = True
                return result
            finally:
                _forks.leave_call()
            self._answered = self._answered or bool(error.reason)
            if not _is_transient(error):
                raise error
            in_doubt = not error.reason
            if in_doubt:
                error = Unavailable(f"no Gradus server answers at {self.address} ({error})")

            if was_alive or first_failure is None:
                first_failure = self._start_of_outage(first_failure, began, error)
            waited = time.monotonic() - first_failure
            limit = self._retry_timeout if self._answered else self._connect_timeout
            if waited >= (limit if timeout is None else timeout):
                raise error
            if waited >= 2 and not warned:
                _LOG.warning("gradus: %s; trying again for up to %g s", error, limit)
                warned = True
            time.sleep(pause)
            pause = min(2 * pause + 0.01, 0.5)

    @staticmethod
    def _probe(link: Link, timeout: float) -> None:
        """Raises unless a server replies. A proxy answers pings whether or not it has one."""
        try:
            link.check_health(b"", timeout=timeout)
        except grpc.RpcError as failure:
            error = from_rpc(failure)
            if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED or _is_transient(error):
                raise Unavailable(str(error)) from None

    def _start_of_outage(self, earlier: float | None, began: float, error: GradusError) -> float:
        """When the server went away, given that an attempt which began at `began` has just failed."""
        now, detection = time.monotonic(), 2 * self._ping_seconds
        # A call that outlasts the pings had a live server, so any earlier outage was over.
        if earlier is not None and (error.reason or now - began <= 1.25 * detection):
            return earlier
        was_frozen = "keepalive" in str(error) or "ping timeout" in str(error)
        return max(began, now - detection) if was_frozen else now

    def upload(
        self, method: str, messages: Callable[[], Iterator[Any]], session_id: str | None
    ) -> Any:
        """Makes a call that takes a stream. `messages` gives its messages afresh for each attempt."""
        faults: list[Exception] = []

        def guarded() -> Iterator[Any]:
            try:
                yield from messages()
            except Exception as fault:
                faults.append(fault)
                raise

        def attempt(link: Link) -> Any:
            try:
                return getattr(link.stub, method)(guarded(), metadata=self.metadata(session_id))
            except grpc.RpcError:
                # gRPC reports a fault of ours as it does a broken connection.
                if faults:
                    raise faults[0] from None
                raise

        return self.retry(attempt)

    def unary(self, method: str, request: object, session_id: str | None = None) -> Any:
        metadata = self.metadata(session_id)
        return self.retry(lambda link: getattr(link.stub, method)(request, metadata=metadata))

    def method_info(self, method: str) -> server_info_pb2.MethodInfo:
        """The server's description of a method. Only the first call asks the server."""
        if not self._methods:
            info = self.unary("GetServerInfo", server_info_pb2.GetServerInfoRequest())
            # A server that predates the capabilities leaves them all false, which would mislead.
            if not any(described.element_wise for described in info.methods):
                raise FailedPrecondition(
                    f"the server at {self.address} (release {info.version}) does not say what its "
                    "methods can do; upgrade it, or use the client of its own release"
                )
            self._methods = {described.name: described for described in info.methods}
        if method not in self._methods:
            raise InvalidArgument(
                f"the server has no method {method!r}; choose from: {', '.join(self._methods)}"
            )
        return self._methods[method]
