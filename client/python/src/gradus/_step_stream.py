"""An open StreamSteps call."""

import itertools
import queue
import weakref
from collections.abc import Iterable
from typing import Any

from gradus import _frames
from gradus._connection import Connection
from gradus.v1 import step_pb2


def _hang_up(call: Any, outbox: "queue.SimpleQueue[Any]") -> None:
    call.cancel()
    outbox.put(None)


class StepStream:
    """It ends when closed or dropped."""

    def __init__(self, connection: Connection, session_id: str) -> None:
        self._outbox: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        requests = itertools.chain.from_iterable(iter(self._outbox.get, None))
        self._call = connection.stream_steps(requests, metadata=connection.metadata(session_id))
        self.close = weakref.finalize(self, _hang_up, self._call, self._outbox)

    def send(self, messages: Iterable[bytes]) -> None:
        """gRPC's own thread draws on `messages`, so a chunk is made only when it can be sent."""
        self._outbox.put(messages)

    def receive(self) -> tuple[step_pb2.StepResponse, bytes | memoryview]:
        """A message, and the `raw` of its point."""
        return _frames.decode(next(self._call))
