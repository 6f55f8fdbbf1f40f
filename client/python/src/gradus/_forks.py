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


class Channel(Protocol):
    def close(self) -> None: ...


channels: "weakref.WeakValueDictionary[int, Channel]" = weakref.WeakValueDictionary()
_callers: set[int] = set()  # The threads that are in a call.
_forking = threading.Lock()


@functools.cache
def keep_grpc_running() -> grpc.Channel:
    """gRPC shuts down in the background once it has no channel, and a fork would catch it at that."""
    return grpc.insecure_channel("unix:/dev/null")


def enter_call() -> None:
    """Waits until no fork is under way. `leave_call` must follow."""
    _callers.add(threading.get_ident())
    if _forking.locked():
        leave_call()
        with _forking:
            _callers.add(threading.get_ident())


def leave_call() -> None:
    _callers.discard(threading.get_ident())


def _close_channels() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        is_idle = _callers <= {threading.get_ident()}
        for reference in channels.valuerefs():
            if channel := reference():
                channel.close()
        if is_idle or time.monotonic() > deadline:
            return
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    # Those that come before a fork run last first. The others are built in, so Ctrl-C cannot cut them short.
    os.register_at_fork(before=_close_channels, after_in_child=_callers.clear)
    os.register_at_fork(
        before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_forking.release
    )
