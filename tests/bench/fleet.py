"""How near a fleet comes to the ideal schedule of a fit's jobs.

The model sleeps, so the workers do not compete for cores. The jobs of one step can run side by side,
and a step cannot begin before the last has ended. So ideally a step of j jobs on w workers takes
⌈j / w⌉ sleeps.
"""

import argparse
import collections
import concurrent.futures
import math
import subprocess
import sys
import time

import numpy as np
from harness import CLI, temporary_server

import gradus

TARGET = 1.15
PARAMETERS = 32
# Each parameter has two residuals, and is coupled to the next.
AWK = """{ x[NR] = $1 }
END { for (i = 1; i <= NR; i++)
        printf "%.17g %.17g\\n", exp(x[i] / 2) + x[i % NR + 1] / 4 - 2 - i / NR, x[i] ^ 2 / 8 - 0.2 }"""


def residuals(x):
    first = np.exp(x / 2) + np.roll(x, -1) / 4 - 2 - np.arange(1, x.size + 1) / x.size
    return np.column_stack([first, x**2 / 8 - 0.2]).ravel()


def commands(server, name, workers, pause):
    command = [CLI, "--server", server.address, "work", name, "--", "sh", "-c"]
    script = [f'sleep {pause}; exec awk "$0"', AWK]
    for worker in [
        subprocess.Popen(command + script, stderr=subprocess.DEVNULL) for _ in range(workers)
    ]:
        assert worker.wait() == 0


def threads(server, name, workers, pause):
    def work(_):
        with gradus.Client(server.address) as client:
            session = client.open(name)
            while job := session.claim():
                time.sleep(pause)
                job.report(residuals=residuals(job.point))

    list(concurrent.futures.ThreadPoolExecutor(workers).map(work, range(workers)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument(
        "--sleep", type=float, default=0.2, help="seconds for each run of the model"
    )
    arguments = parser.parse_args()
    worst = 0
    with temporary_server() as server, gradus.Client(server.address) as client:
        for label, fleet in {"gradus work": commands, "session.claim": threads}.items():
            session = client.create(np.full(PARAMETERS, 0.5), "levenberg_marquardt")
            began = time.monotonic()
            fleet(server, session.id, arguments.workers, arguments.sleep)
            seconds = time.monotonic() - began
            session.refresh()
            assert session.progress.state == "converged", session.progress
            jobs = collections.Counter(evaluation.step for evaluation in session.evaluations())
            ideal = arguments.sleep * sum(
                math.ceil(count / arguments.workers) for count in jobs.values()
            )
            print(
                f"{label}: {jobs.total()} jobs in {seconds:.2f} s, ideally {ideal:.2f} s; ratio {seconds / ideal:.3f}"
            )
            worst = max(worst, seconds / ideal)
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main())
