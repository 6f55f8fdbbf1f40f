"""The sessions in tests/data/format-1, and the script that has release 0.1 write them.

    crashed/         a store after SIGKILL, with logs to replay and a -wal file
    stopped/         the same sessions after a clean stop
    exports/         an export of each
    answers.json     what 0.1 answered about each, and where its rules went from there
    torch.pt         a state dict that 0.1's package saved, and where training went from there

The files beside these are older: a store and exports with one session of each method, and in
endings.json their queries six steps later.

Every later release must open these files, so the script never replaces one. To write them afresh,
delete them, let `./dev upgrade` build 0.1, and run
`build/0.1/venv/bin/python tests/support/stored_formats.py`.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from answers import check_reads, record, record_endings
from api_0_1 import Api, tenant_flags
from harness import ROOT, clean_environment
from releases import RELEASE_0_1, TORCH_PYTHON, package_of_0_1
from scenarios import FAIL, METHODS, STALL, Scenario, unset, update

FOLDER = ROOT / "tests/data/format-1"

# A ttl runs by the clock, so it must outlast the project.
NINETY_YEARS = {"seconds": 90 * 365 * 86_400}
GROUPS = [
    {"name": "slow", "size": 2, "learning_rate_scale": 0.25},
    {"name": "frozen", "size": 2, "frozen": True},
    {"name": "decayed", "size": 2, "weight_decay": 0.125},
]
COSINE = {"warmup_steps": 3, "cosine": {"steps": 12, "final_factor": 0.1}}
LINEAR = {"linear": {"steps": 9, "final_factor": 0.25}}
STAIRS = {"warmup_steps": 1, "staircase": {"every": 3, "factor": 0.5}}
QUORUM = {"count": 3, "rounds": {"quorum": 1, "timeout": {"nanos": 2_000_000}}}
ASYNCHRONOUS = {"count": 3, "asynchronous": {"max_staleness": 2}}
CEILING = np.array([-1.75, 2, -1.25, 0.5, 3, -0.25])  # The start is just under some of these.


def _changing(method, **hyperparameters):
    return update(method={method: hyperparameters})


# Each method has a session in each type. Those that are named here have further settings.
_EXTRAS = {
    "gradient_descent-f4": {"tells_rates": True, "wire": "values"},
    "momentum-f4": {"hyperparameters": {"torch_form": True}, "spec": {"schedule": STAIRS}},
    "momentum-f8": {"hyperparameters": {"learning_rate": 0.02}, "upper": CEILING},
    "nesterov-f4": {"hyperparameters": {"torch_form": True, "weight_decay": 0.1}},
    "nesterov-f8": {"script": ([2], [1, _changing("nesterov", momentum=0.5), 1], [1])},
    "adagrad-f4": {"spec": {"row_size": 2}, "script": ([2], [2], [1])},
    "adagrad-f8": {"spec": {"row_size": 2, "workers": {"count": 2}}},
    "rmsprop-f4": {"hyperparameters": {"centered": True, "momentum": 0.5}},
    "rmsprop-f8": {"spec": {"clipping": {"max_norm": 2, "max_value": 0.75}}},
    "adadelta-f4": {"hyperparameters": {"epsilon_outside": True, "epsilon": 1e-3}},
    "adadelta-f8": {"spec": {"ttl": NINETY_YEARS}},
    "adam-f4": {"hyperparameters": {"learning_rate": 0.1}, "upper": CEILING, "wire": "f8"},
    "adam-f8": {
        "tells_values": True,
        "script": ([2], [1, _changing("adam", beta1=0.5), 1], [_changing("adam", beta2=0.75), 1]),
    },
    "adamw-f4": {"spec": {"groups": GROUPS}, "tells_rates": True},
    "adamw-f8": {"spec": {"groups": GROUPS, "schedule": COSINE, "clipping": {"max_norm": 1}}},
    "amsgrad-f4": {"spec": {"schedule": LINEAR}, "script": ([2], [1, unset("schedule"), 1], [])},
    "amsgrad-f8": {"size": 2100, "script": ([1], [1], [])},  # Its state is over 64 KiB.
    "nadam-f4": {"spec": {"workers": QUORUM}},
    "nadam-f8": {"spec": {"workers": ASYNCHRONOUS}, "script": ([3], [3], [1])},
    "radam-f4": {"spec": {"workers": ASYNCHRONOUS, "row_size": 3}},
    "radam-f8": {"made_by": "ForkSession"},
    "adamax-f4": {"made_by": "ImportSession"},
    "adamax-f8": {"spec": {"workers": {"count": 3}}, "tells_values": True},
    "yogi-f4": {"script": ([2], [1, update(ttl=NINETY_YEARS, clipping={"max_value": 1}), 1], [])},
    "yogi-f8": {"script": ([], [], [])},  # It has never stepped.
    "lion-f4": {"upper": -0.25, "hyperparameters": {"learning_rate": 0.0625}},
    "sgd_hd-f4": {"spec": {"groups": GROUPS}},
    "sgdn_hd-f8": {"spec": {"clipping": {"max_norm": 3}}},
    "adam_hd-f8": {"script": ([2], [2, _changing("adam_hd", learning_rate=0.01)], [])},
    "lbfgs-f4": {"upper": CEILING, "script": ([2], [2], [])},
    "lbfgs-f8": {"script": ([3], [2, _changing("lbfgs", memory=2), FAIL, 1], [1])},
    "steepest_descent-f4": {"hyperparameters": {"max_move": 0.5}},
    "cg_fletcher_reeves-f4": {"spec": {"workers": {"count": 2}}},
    "cg_polak_ribiere-f8": {"script": ([2], [2], [FAIL])},
    "cg_linear-f4": {"spec": {"workers": {"count": 2}}},
}

_QUICK = {"learning_rate": 0.15}
_LOOSE = {"stop": {"gradient_tolerance": 1}}
_SHORT = {"stop": {"max_steps": 4}}
_TO_THE_END = ([2], [100], [])

SCENARIOS = [
    *(
        Scenario(f"{method}-{dtype}", method, dtype, **_EXTRAS.get(f"{method}-{dtype}", {}))
        for method in METHODS
        for dtype in ("f4", "f8")
    ),
    Scenario("shared-id", "adam", tenant="north"),
    Scenario("shared-id", "lbfgs", tenant="south"),
    # Its curvature samples lie partly in the snapshot, and its retry window has moved on.
    Scenario("diagnosed", "momentum", script=([60], [10], []), later_steps=60),
    Scenario(
        "rule-converged",
        "gradient_descent",
        hyperparameters=_QUICK,
        spec=_LOOSE,
        script=_TO_THE_END,
        state="CONVERGED",
    ),
    Scenario(
        "rule-converged-by-value",
        "adam",
        spec={"stop": {"value_tolerance": 0.01}},
        tells_values=True,
        state="CONVERGED",
    ),
    Scenario("rule-at-limit", "nesterov", spec=_SHORT, state="STEP_LIMIT"),
    Scenario(
        "rule-reopened",
        "nesterov",
        hyperparameters={"learning_rate": 0.05, "momentum": 0.5},
        spec=_LOOSE,
        script=([100], [update(stop={"gradient_tolerance": 1e-9}), 1], []),
    ),
    Scenario("search-converged", "lbfgs", spec=_LOOSE, script=_TO_THE_END, state="CONVERGED"),
    Scenario("search-at-limit", "cg_polak_ribiere", spec=_SHORT, state="STEP_LIMIT"),
    Scenario("search-stalled", "lbfgs", script=([3], [STALL], []), state="STALLED"),
    Scenario(
        "search-reopened-from-limit",
        "lbfgs",
        spec=_SHORT,
        script=([4], [update(stop={"max_steps": 10_000}), 1], []),
    ),
    Scenario(
        "search-reopened-from-stall",
        "cg_fletcher_reeves",
        script=([3, STALL], [], [update(stop={"max_steps": 10_000})]),
    ),
    Scenario("linear-converged", "cg_linear", spec=_LOOSE, script=_TO_THE_END, state="CONVERGED"),
]


def export_path(scenario):
    return FOLDER / "exports" / f"{scenario.tenant}.{scenario.id}.gradus"


def write_stores(scratch):
    server = RELEASE_0_1.server(scratch, *tenant_flags(scratch))

    def keep(name, *files):
        (FOLDER / name).mkdir()
        for file in files:
            shutil.copyfile(server.data / file, FOLDER / name / file)

    answers, exports = record(server, SCENARIOS)
    keep("crashed", "gradus.db", "gradus.db-wal")
    with server, Api(server) as api:
        check_reads(api, SCENARIOS, answers)  # This loads each session, so each gets a snapshot.
    keep("stopped", "gradus.db")
    with server, Api(server) as api:
        record_endings(api, SCENARIOS, answers)
    (FOLDER / "exports").mkdir()
    for scenario in SCENARIOS:
        export_path(scenario).write_bytes(exports[scenario.key])
    lines = (f"{json.dumps(key)}: {json.dumps(answer)}" for key, answer in answers.items())
    (FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_state_dict(scratch):
    package = package_of_0_1(scratch / "package")
    with RELEASE_0_1.server(scratch / "torch") as server:
        subprocess.run(
            [TORCH_PYTHON, ROOT / "tests/support/torch_run.py", FOLDER / "torch.pt"],
            env=clean_environment(PYTHONPATH=str(package), GRADUS_SERVER=server.address),
            check=True,
        )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        if not (FOLDER / "answers.json").exists():
            write_stores(Path(scratch))
        if not (FOLDER / "torch.pt").exists():
            write_state_dict(Path(scratch))


if __name__ == "__main__":
    main()
