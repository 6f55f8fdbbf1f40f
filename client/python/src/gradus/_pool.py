"""Runs the user's function for many jobs side by side."""

import concurrent.futures
import contextlib
import functools
import multiprocessing.connection
import os
import queue
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gradus._chunks import Array
from gradus._errors import InvalidArgument
from gradus._jobs import Job

# It is like the built-in `map`, and gives the results in order.
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class _Raised(NamedTuple):
    error: Exception
    trace: str  # An exception loses its own on the way from another process.


def _attempt(function: Callable[[Array], Any], point: Array) -> Any:
    try:
        return function(point)
    except Exception as error:  # Pool.run raises it.
        return _Raised(error, traceback.format_exc())


def _as_finished(futures: dict[Any, Job]) -> Iterator[tuple[Job, Any]]:
    """It takes Dask's futures too, which `concurrent.futures.as_completed` does not."""
    cancelled = concurrent.futures.CancelledError("the pool has cancelled a run")
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(finished.put)
    for _ in futures:
        future = finished.get()
        yield futures[future], _Raised(cancelled, "") if future.cancelled() else future.result()


def _end_with_parent(order: multiprocessing.connection.Connection) -> None:
    """Makes this worker end, even in the middle of a run, once its parent says so or has died."""
    parent = multiprocessing.parent_process()

    def watch() -> None:
        multiprocessing.connection.wait([order, *([parent.sentinel] if parent else [])])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def _processes(count: int | None) -> Iterator[concurrent.futures.Executor]:
    order, give_order = multiprocessing.Pipe(duplex=False)
    executor = concurrent.futures.ProcessPoolExecutor(
        count, initializer=_end_with_parent, initargs=(order,)
    )
    is_interrupted = False
    with order, give_order:
        try:
            yield executor
        except KeyboardInterrupt:
            is_interrupted = True
            give_order.send(None)
            raise
        finally:
            executor.shutdown(cancel_futures=not is_interrupted)


class Pool:
    """SciPy's `workers`: a number of processes, -1 for one on each core, or a map-like callable."""

    def __init__(self, workers: int | Map | None, cleanup: contextlib.ExitStack) -> None:
        self._map = workers if callable(workers) else None
        if callable(workers) or workers in (None, 1):
            return
        if not isinstance(workers, int | np.integer) or not (workers > 1 or workers == -1):
            raise InvalidArgument(
                f"workers is {workers!r}; it must be above 0, -1, or a map-like callable"
            )
        executor = cleanup.enter_context(_processes(None if workers == -1 else workers))
        self._map = lambda function, points: [executor.submit(function, x) for x in points]

    def run(self, function: Callable[[Array], Any], jobs: list[Job]) -> Iterator[tuple[Job, Any]]:
        """Gives each job with the function's result at its point, as soon as the pool has that.

        If a run raises, those beside it are given first, since they have been paid for.
        """
        if self._map is None:
            yield from ((job, function(job.point)) for job in jobs)
            return
        results = self._map(functools.partial(_attempt, function), [job.point for job in jobs])
        outcomes: Iterable[tuple[Job, Any]] = zip(jobs, results, strict=True)
        futures = []
        if isinstance(results, list) and results and hasattr(results[0], "add_done_callback"):
            futures = results
            outcomes = _as_finished({future: job for job, future in outcomes})
        raised = None
        for job, outcome in outcomes:
            if not isinstance(outcome, _Raised):
                yield job, outcome
            elif raised is None:
                raised = outcome
                # Dask would also give up a run that has begun.
                for future in futures:
                    if isinstance(future, concurrent.futures.Future):
                        future.cancel()
        if raised is not None:
            if raised.trace and raised.error.__traceback__ is None:
                raise raised.error from RuntimeError(f"in a worker:\n{raised.trace}")
            raise raised.error
