"""One float32 Adam step beside its peers, with one client. Prints the table of docs/performance.md.

Each contender is timed in turn, several times over; a ratio is the median of those of the rounds.
"""

import argparse
import statistics

import numpy as np
import peers
import torch
from harness import temporary_server
from measurements import SIZES, core_step, median_microseconds, output, python_step, remote_step
from releases import TODAY

RATIOS = {
    "Remote step, times faster than torch RPC over TCP": ("torch RPC", "ours"),
    "The same, durable against torch in memory": ("torch RPC", "ours, durable"),
    "Our Python client, times faster than a Python grpcio server with torch": (
        "grpcio with torch",
        "ours, from Python",
    ),
    "Our time over raw TCP with a bare fused loop": ("ours", "raw TCP"),
    "Core on one thread, times faster than torch's fused Adam": ("torch in process", "core"),
}


def one_round(server, others, size, seconds):
    gradient = np.full(size, 0.5, np.float32)
    tensor = torch.from_numpy(gradient)
    times = {"ours": remote_step(server, size, seconds, "--ephemeral")}
    times["torch RPC"] = median_microseconds(lambda: others.over_rpc(tensor), seconds)
    times["raw TCP"] = float(output(TODAY.program("raw_tcp"), size, seconds))
    times["ours, from Python"] = python_step(server.address, size, seconds)
    times["grpcio with torch"] = median_microseconds(lambda: others.over_grpc(gradient), seconds)
    times["torch in process"] = median_microseconds(lambda: peers.adam_step(tensor), seconds)
    times["core"] = core_step(TODAY, size, seconds)
    times["ours, durable"] = remote_step(server, size, seconds)
    return times


def print_table(title, sizes, rows, digits):
    print(f"\n| {title} | " + " | ".join(f"1e{np.log10(size):.0f}" for size in sizes) + " |")
    print("|---" * (1 + len(sizes)) + "|")
    for name, values in rows.items():
        print(
            f"| {name} | "
            + " | ".join(f"{value:,.{digits if value < 100 else 0}f}" for value in values)
            + " |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # In this process. The peers' server has every core.
    with temporary_server() as server, peers.Peers() as others:
        runs = [
            [one_round(server, others, size, arguments.seconds) for _ in range(arguments.rounds)]
            for size in arguments.sizes
        ]
    ratios = {
        name: [statistics.median(t[a] / t[b] for t in rounds) for rounds in runs]
        for name, (a, b) in RATIOS.items()
    }
    print_table("Ratio in one run", arguments.sizes, ratios, 2)
    times = {
        name: [statistics.median(t[name] for t in rounds) for rounds in runs] for name in runs[0][0]
    }
    print_table("Median step, µs", arguments.sizes, times, 1)


if __name__ == "__main__":
    main()
