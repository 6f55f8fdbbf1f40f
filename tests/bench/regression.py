"""Today's build beside release 0.1, in each cell of Gradus that the other benchmarks measure.

Each release uses its own server, command line, Python package and core. For each cell they take
turns, and each goes first in every other round. A figure is the median of the rounds, and so is the
ratio. A cell that looks more than a tenth worse gets three times the rounds, all of which count. The
exit code is 1 if any cell is still that much worse.
"""

import argparse
import contextlib
import dataclasses
import fnmatch
import math
import statistics
import sys
from collections.abc import Callable

import measurements
from measurements import ROUNDS, SIZES, TINY_SESSIONS, load, output, remote_step, sparse_rows
from releases import RELEASE_0_1, TODAY

ALLOWANCE = 0.1
RATE = "steps/s"  # In every other unit, less is better.


def one_server(release):
    return release.temporary_server()


def nothing(_):
    return contextlib.nullcontext()


@contextlib.contextmanager
def server_with_many_sessions(release):
    with release.temporary_server() as server:
        measurements.create_sessions(server, 20_000)
        yield server


@contextlib.contextmanager
def proxy_to_replicas(release):
    with measurements.replicas_behind_a_proxy(release) as (proxy, _):
        yield proxy


@dataclasses.dataclass(frozen=True)
class Cell:
    unit: str
    measure: Callable  # It takes the release, what `setting` yields, and the seconds to spend.
    setting: Callable = one_server  # It is entered once for each release, around all the rounds.
    most_rounds: float = math.inf

    def is_worse(self, ratio):
        return ratio < 1 - ALLOWANCE if self.unit == RATE else ratio > 1 + ALLOWANCE


def step_cells(size):
    """The rows of speed.py, at one size."""

    def from_python(release, server, seconds):
        return float(output(release.python, measurements.__file__, server.address, size, seconds))

    def remote(*flags):
        # The largest steps take a good part of a second, so they need longer for a median.
        stretch = 3 if size >= 10**7 else 1
        return Cell("µs", lambda _, server, s: remote_step(server, size, stretch * s, *flags))

    cells = {
        "ephemeral": remote("--ephemeral"),
        "durable": remote(),
        "python": Cell("µs", from_python),
        "core": Cell("µs", lambda release, _, s: measurements.core_step(release, size, s), nothing),
    }
    return {f"{name}-1e{math.log10(size):.0f}": cell for name, cell in cells.items()}


def rate(*flags, setting=one_server):
    def measure(_, server, seconds):
        return load(server, *flags, seconds=1.5 * seconds)["steps_per_second"]

    return Cell(RATE, measure, setting)


def sparse_step(*flags):
    """The table has 100,000 rows, which lies between the two sizes of scale.py."""

    def measure(_, server, seconds):
        return load(server, *sparse_rows(10**5), *flags, seconds=seconds)["p50_us"]

    return Cell("µs", measure)


def start_up(_, server, __):
    return 1e3 * statistics.mean(measurements.seconds_to_start(server) for _ in range(5))


def peak_memory(*flags):
    def measure(release, _, seconds):
        # A peak never falls, so each round has a server of its own.
        with release.temporary_server() as server:
            load(server, "--dimension", 10**7, *flags, seconds=4 * seconds)
            return measurements.memory(server, "VmHWM") / 2**20

    return Cell("MiB", measure, nothing, most_rounds=2)


CELLS = {
    **{name: cell for size in SIZES for name, cell in step_cells(size).items()},
    "64-streams": rate(*TINY_SESSIONS, 64),
    "batches": rate(*TINY_SESSIONS, 256, "--mode", "batch"),
    "32-durable-sessions": rate("--sessions", 32),
    "rows-ephemeral": sparse_step("--ephemeral"),
    "rows-durable": sparse_step(),
    "rounds": rate(*ROUNDS),
    "start-empty": Cell("ms", start_up),
    "start-20000-sessions": Cell("ms", start_up, server_with_many_sessions),
    "memory-ephemeral": peak_memory("--ephemeral"),
    "memory-durable": peak_memory(),
    "postgres-1-session": rate("--sessions", 1, setting=proxy_to_replicas),
    "postgres-32-sessions": rate("--sessions", 32, setting=proxy_to_replicas),
}


def compare(cell, rounds, seconds):
    """Returns the figure of 0.1, today's, and the ratio of today's to that of 0.1."""
    releases = [RELEASE_0_1, TODAY]
    figures = {release: [] for release in releases}

    def take_turns(settings, count):
        for _ in range(count):
            for release in releases:
                figures[release].append(cell.measure(release, settings[release], seconds))
            releases.reverse()
        pairs = zip(figures[RELEASE_0_1], figures[TODAY], strict=True)
        return statistics.median(new / old for old, new in pairs)

    with contextlib.ExitStack() as stack:
        settings = {release: stack.enter_context(cell.setting(release)) for release in releases}
        rounds = min(rounds, cell.most_rounds)
        ratio = take_turns(settings, rounds)
        if cell.is_worse(ratio):
            ratio = take_turns(settings, 2 * rounds)
    return statistics.median(figures[RELEASE_0_1]), statistics.median(figures[TODAY]), ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cell", nargs="*", default=["*"], help=f"a name or a pattern, from: {', '.join(CELLS)}"
    )
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement")
    arguments = parser.parse_args()
    names = {}
    for pattern in arguments.cell:
        if not (matches := fnmatch.filter(CELLS, pattern)):
            parser.error(f"no cell matches {pattern}; the cells are: {', '.join(CELLS)}")
        names |= dict.fromkeys(matches)

    print("| Cell | Unit | 0.1 | Today | Today / 0.1 | |\n|---|---|---|---|---|---|")
    worse = []
    for name in names:
        cell = CELLS[name]
        old, new, ratio = compare(cell, arguments.rounds, arguments.seconds)
        if cell.is_worse(ratio):
            worse.append(name)
        figures = " | ".join(f"{value:,.{2 if value < 100 else 0}f}" for value in (old, new, ratio))
        print(
            f"| {name} | {cell.unit} | {figures} | {'WORSE' if name in worse else ''} |", flush=True
        )
    print(f"\nMore than a tenth worse: {' '.join(worse) or 'none'}")
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())
