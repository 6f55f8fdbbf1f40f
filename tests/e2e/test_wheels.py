"""The two wheels, in a root that has nothing but Python and an old glibc, as a user who is not root."""

import os
import re
import shutil
import sys

import manual
import pytest
from engines import run
from harness import ROOT

pytestmark = pytest.mark.wheels

WHEELS = ROOT / "build/wheels"
BARE = ROOT / "build/bare"  # It has Python, glibc 2.28 and bubblewrap.
GLIBC = "x86_64-conda-linux-gnu/sysroot/lib64"

MINIMIZE = """
import os, sys, gradus
from scipy.optimize import rosen, rosen_der
runs = 0
def objective(x):
    global runs
    runs += 1
    if runs == int(sys.argv[2]):
        os.kill(os.getpid(), 9)
    return rosen(x), rosen_der(x)
result = gradus.minimize(objective, [-1.2, 1], session_id=sys.argv[1], client=gradus.Client("file:runs"))
print(runs, result.x.tobytes().hex())
"""
USER = """
import os, subprocess, sys
def run(*command, code=0, path="/home/env/bin"):
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env={"HOME": "/home", "PATH": path})
    assert done.returncode == code, command
    return done.stdout
assert os.getuid() != 0
run(sys.executable, "-m", "venv", "env")
run("pip", "install", "-q", "--no-compile", "--no-index", "-f", "/wheels", "gradus-client", "gradus-engine")
print(run("python", "readme.py"), run("gradus", "list"))
run("python", "minimize.py", "killed", "10", code=-9)
# The environment need not be active.
resumed, whole = (run("env/bin/python", "minimize.py", name, "0", path="").split() for name in ("killed", "whole"))
assert (int(resumed[0]) + 9, resumed[1]) == (int(whole[0]), whole[1]), (resumed, whole)
print(run("gradus", "--server", "file:runs", "list"))
"""


def pip(*arguments):
    # With the same flags as this clone's, a build finds its objects in the compiler's cache.
    strictness = os.environ.get("GRADUS_WERROR", "")
    return run(sys.executable, "-m", "pip", *arguments, seconds=1800, GRADUS_WERROR=strictness)


def in_bare_root(glibc, home, *rest):
    walls = ["--unshare-all", "--die-with-parent", "--uid", 1000, "--gid", 1000, "--clearenv"]
    places = ["--ro-bind", glibc, "/lib64", "--bind", home, "/home", "--chdir", "/home"]
    places += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    return run(BARE / "bin/bwrap", *walls, *places, *rest, seconds=300).stdout


@pytest.mark.parametrize("source", ["wheels", "git"])
def test_readme_runs_and_a_killed_run_resumes(tmp_path, source):
    wheels, home = tmp_path / "wheels", tmp_path / "home"
    if source == "git":
        urls = [f"git+file://{ROOT}#subdirectory={side}/python" for side in ("client", "server")]
        pip("wheel", "--no-deps", "-w", wheels, *urls)
    else:
        shutil.copytree(WHEELS, wheels)
    target = ["--python-version=3.11", "--only-binary=:all:"]
    target += [f"--platform=manylinux{tag}_x86_64" for tag in ("2014", "_2_17", "_2_27", "_2_28")]
    pip("download", *target, "-d", wheels, *wheels.glob("*.whl"))
    home.mkdir()
    blocks = manual.blocks((ROOT / "README.md").read_text())
    (home / "readme.py").write_text(next(b.code for b in blocks if b.language == "python"))
    (home / "minimize.py").write_text(MINIMIZE)
    mounts = ["--ro-bind", wheels, "/wheels", "--ro-bind", BARE, BARE]
    printed = in_bare_root(BARE / GLIBC, home, *mounts, BARE / "bin/python", "-c", USER)
    assert printed.startswith("[1. 1.]")
    assert re.findall(r"(?m)^(\w+) +lbfgs +2 +converged", printed) == ["valley", "killed", "whole"]


def test_auditwheel_confirms_the_tag_and_the_programs_run_on_that_glibc(tmp_path):
    (wheel,) = WHEELS.glob("gradus_engine-*-manylinux_2_17_x86_64.whl")
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).stdout.split())
    assert 'is consistent with the following platform tag: "manylinux_2_17_x86_64"' in report
    pip("install", "--ignore-installed", "--prefix", tmp_path, wheel)
    command = ["bin/gradus", "--server", "file:runs", "demo"]
    assert "converged" in in_bare_root(ROOT / "build/conda" / GLIBC, tmp_path, *command)
    assert "Apache License" in (tmp_path / "lib/gradus-engine/LICENSES.txt").read_text()
