"""Keeps gRPC idle while the process forks.

A child can use gRPC only if no thread was in it at the fork. Every call of ours is harmless to send
again, so before a fork all channels are closed, which cuts their calls. Each process then opens its own.
"""

import functools
import os
import threading
import time
import weakref
from typing import Protocol

import grpc

# A thread that stays in a call for longer than this after its channel was closed is given up on.
_PATIENCE_SECONDS = 10


class Member(Protocol):
    def before_fork(self) -> None: ...
    def after_fork(self, *, in_child: bool) -> None: ...


members: "weakref.WeakSet[Member]" = weakref.WeakSet()
_callers: set[int] = set()  # The threads that are in a call.
_forking = threading.RLock()
_forker: int | None = None  # The thread that holds `_forking` for a fork.


@functools.cache
def keep_grpc_running() -> grpc.Channel:
    """gRPC shuts down in the background once it has no channel, and a fork would catch it at that."""
    return grpc.insecure_channel("unix:/dev/null")


def enter_call() -> None:
    """Waits until no fork is under way. `leave_call` must follow."""
    thread = threading.get_ident()
    _callers.add(thread)
    while _forker not in (None, thread):
        _callers.discard(thread)
        with _forking:
            _callers.add(thread)


def leave_call() -> None:
    _callers.discard(threading.get_ident())


def _before() -> None:
    global _forker
    _forking.acquire()
    _forker = threading.get_ident()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        is_idle = _callers <= {_forker}
        for member in list(members):
            member.before_fork()
        if is_idle or time.monotonic() > deadline:
            return
        time.sleep(0.001)


def _after(*, in_child: bool) -> None:
    global _forker, _forking
    _forker = None
    if in_child:
        _forking = threading.RLock()
        _callers.clear()
    else:
        _forking.release()
    for member in list(members):
        member.after_fork(in_child=in_child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before,
        after_in_parent=functools.partial(_after, in_child=False),
        after_in_child=functools.partial(_after, in_child=True),
    )
