"""A pytest plugin that hands SciPy's own tests of L-BFGS-B, BFGS and CG to Gradus.

Calls of `scipy.optimize.minimize` that would go to one of the three get `method=gradus.minimize`. The
outcome of each test that made such a call is written to the file that SCIPY_OUTCOMES names.
"""

import json
import os
import pathlib
import sys

import scipy.optimize

import gradus

THEIRS = scipy.optimize.minimize
_state = {"is_used": False}
_outcomes = {}


def minimize(fun, x0, args=(), method=None, *others, **keywords):
    if method is None and not keywords.get("constraints"):
        method = "L-BFGS-B"
    if isinstance(method, str) and method.lower() in ("l-bfgs-b", "bfgs", "cg"):
        _state["is_used"] = True
        keywords["options"] = {
            "method": method,
            "ephemeral": True,
            **(keywords.get("options") or {}),
        }
        method = gradus.minimize
    return THEIRS(fun, x0, args, method, *others, **keywords)


for name, module in list(sys.modules.items()):
    if name.startswith("scipy.optimize") and vars(module).get("minimize") is THEIRS:
        module.minimize = minimize


def pytest_runtest_logreport(report):
    if report.when == "setup":
        _state["is_used"] = False
    elif report.when == "call" and _state["is_used"] and not report.skipped:
        _outcomes[report.nodeid.partition("::")[2]] = report.passed


def pytest_sessionfinish():
    pathlib.Path(os.environ["SCIPY_OUTCOMES"]).write_text(json.dumps(_outcomes))
