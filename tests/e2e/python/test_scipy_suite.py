"""SciPy's own tests of L-BFGS-B, BFGS and CG, with Gradus in their place."""

import json
import pathlib
import re
import subprocess
import sys

import scipy.optimize
from harness import ROOT, clean_environment

FILES = (
    "test_optimize.py",
    "test_lbfgsb_hessinv.py",
    "test_lbfgsb_setulb.py",
    "test__basinhopping.py",
)

# These assert SciPy's own trial points or counts, or what its line search does with its constants or
# where the objective is undefined or infinite.
OF_SCIPYS_PATH = {
    "test_bfgs",
    "test_bfgs_c1",
    "test_bfgs_c2",
    "test_bfgs_infinite",
    "test_bfgs_nan_return",
    "test_cg",
    "test_initial_step_scaling",
    "test_minimize_l_bfgs_maxls",
}


def test_all_pass_that_are_not_about_scipys_exact_path(server, tmp_path):
    folder = pathlib.Path(scipy.optimize.__file__).parent / "tests"
    options = "-p", "scipy_plugin", "-p", "no:cacheprovider", "-c", "/dev/null", "--noconftest"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *options, *(folder / file for file in FILES)],
        env=clean_environment(
            GRADUS_SERVER=server.address,
            PYTHONPATH=str(ROOT / "tests/support"),
            SCIPY_OUTCOMES=str(tmp_path / "outcomes"),
        ),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    outcomes = json.loads((tmp_path / "outcomes").read_text())
    failed = {re.search(r"test_\w+", name)[0] for name, passed in outcomes.items() if not passed}
    assert sum(outcomes.values()) > 100, done.stdout
    assert failed <= OF_SCIPYS_PATH, done.stdout
