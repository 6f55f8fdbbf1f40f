"""Times a new user's first step, from the installed wheels, against the import of SciPy's optimisers."""

import statistics
import sys
import tempfile
from pathlib import Path

from engines import run
from harness import BUILD, ROOT

TARGET = 1.5
ROUNDS = 15
TIMED = "import time; began = time.perf_counter(); {}; print(time.perf_counter() - began)"
FIRST_STEP = "import gradus; session = gradus.Client('file:{}').create([1.0], 'lbfgs'); session.tell([2.0], 1.0)"


def main():
    wheels = sorted((ROOT / "build/wheels").glob("*.whl"))
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        python = Path(folder) / "bin/python"
        run(sys.executable, "-m", "venv", folder)
        run(python, "-m", "pip", "install", "-q", *wheels, seconds=900)
        times = {"import scipy.optimize": [], "the first step": []}
        for turn in range(ROUNDS):
            scripts = "import scipy.optimize", FIRST_STEP.format(f"{folder}/runs-{turn}")
            for taken, script in zip(times.values(), scripts, strict=True):
                taken.append(float(run(python, "-c", TIMED.format(script)).stdout))
    for wheel in wheels:
        print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.2f} MB")
    scipy, ours = map(statistics.median, times.values())
    print(f"From `import gradus` to the first step on a new folder: {1000 * ours:.0f} ms")
    print(f"`import scipy.optimize`: {1000 * scipy:.0f} ms")
    print(f"Ratio of the medians: {ours / scipy:.2f}, against a target of {TARGET}")
    return ours / scipy > TARGET


if __name__ == "__main__":
    sys.exit(main())
