"""Programs with no gRPC: `gradus run`, `ask` and `tell`."""

import subprocess

import pytest
from harness import CLI
from proxy import breaking_proxy

# Rosenbrock's function, printed as Fortran would.
VALLEY = r"""awk '{ x[NR] = $1 } END { a = x[2] - x[1] * x[1]; b = 1 - x[1]
  printf "%.17E\r\n\r\n %.17E %.17E\r\n", 100 * a * a + b * b, -400 * x[1] * a - 2 * b, 200 * a }' | tr E D"""


@pytest.fixture
def run(server, name, tmp_path):
    def start(script, *options, session=name, point="-1.2\n1\n", expect=0):
        (tmp_path / "start").write_text(point)
        return server.cli(
            "run",
            session,
            "--start",
            tmp_path / "start",
            *options,
            "--",
            "sh",
            "-c",
            script,
            expect=expect,
        )

    return start


def numbers(done):
    return [float(line) for line in done.stdout.splitlines()]


def test_run_prints_the_minimum_and_evaluates_nothing_the_second_time(run):
    first = run(VALLEY)
    assert numbers(first) == pytest.approx([1, 1], abs=1e-5)
    assert run("exit 1").stdout == first.stdout


def test_run_carries_on_after_a_kill(run, name, tmp_path):
    logged = f'echo $GRADUS_STEP >> "{tmp_path}/steps"; '
    run(logged + f'[ "$GRADUS_STEP" = 9 ] && kill -9 $PPID; {VALLEY}', expect=-9)
    assert run(logged + VALLEY).stdout == run(VALLEY, session=f"{name}-steady").stdout
    assert (tmp_path / "steps").read_text().split()[6:11] == ["7", "8", "9", "9", "10"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("exit 1", "exited with code 1"),
        ("echo NaN; exit 2", "exited with code 2"),
        ("kill -SEGV $$", "signal 11"),
        ("echo 1; echo licence lost; exit", 'line 2: "licence"'),
        ("echo 1 2; exit", "expected 3 numbers"),
        ("echo 1,5 2 3; exit", "decimal point"),
    ],
)
def test_failure_stops_the_run_and_tells_the_session_nothing(run, server, name, fault, words):
    assert words in run(f'if [ "$GRADUS_STEP" = 3 ]; then {fault}; fi; {VALLEY}', expect=10).stderr
    assert server.json("ask", name)["step"] == 3


@pytest.mark.parametrize("undefined", ['print "NaN"', 'print "-nan nan"', "exit 33"])
def test_undefined_point_makes_the_search_step_back(run, undefined):
    script = f"""awk '$1 <= 0 {{ {undefined} }} $1 > 0 {{ printf "%.17g %.17g", $1 - log($1), 1 - 1 / $1 }}'"""
    assert numbers(run(script, point="3")) == pytest.approx([1], abs=1e-5)


def test_run_that_does_not_converge_says_so_and_can_be_extended(run):
    assert "raise stop.max_steps" in run(VALLEY, "--max-steps", 5, expect=8).stderr
    assert numbers(run(VALLEY, "--max-steps", 500)) == pytest.approx([1, 1], abs=1e-5)


def test_run_keeps_to_bounds(run):
    assert numbers(run(VALLEY, "--upper", 0.5, "--lower", -2, point="-1.2 0")) == pytest.approx(
        [0.5, 0.25], abs=1e-6
    )


def test_run_asks_for_products(run):
    script = """awk -v want=$GRADUS_WANT '{ if (want == "product") print 4 * $1; else print 0, 4 * $1 - 2 }'"""
    assert numbers(run(script, "--method", "cg_linear", point="0")) == [0.5]


def test_ask_and_tell_make_a_shell_loop(server, name, tmp_path):
    gradus = f'"{CLI}" --server {server.address}'
    server.cli("create", name, "--method", "lbfgs", "--start", "-", stdin="-1.2 1")
    loop = f"""while {gradus} ask {name} -o point --step-file step; do
      ({VALLEY}) < point | {gradus} tell {name} --step "$(cat step)" || exit 1
    done"""
    subprocess.run(["sh", "-c", loop], cwd=tmp_path, check=True, capture_output=True)
    assert numbers(server.cli("solution", name)) == pytest.approx([1, 1], abs=1e-5)
    server.cli("ask", name, expect=9)


def test_cpp_library_carries_on_when_a_proxy_closes_an_idle_connection(server, name):
    script = 'read x; [ "$GRADUS_STEP" = 2 ] && sleep 3; echo 0 "$x"'
    options = [
        "--method",
        "gradient_descent",
        "--set",
        "learning_rate=0.5",
        "--max-steps",
        3,
        "--start",
        "-",
    ]
    with breaking_proxy(server.address, idle=1) as proxy:
        done = subprocess.run(
            [
                CLI,
                "--server",
                proxy.address,
                "run",
                name,
                *map(str, options),
                "--",
                "sh",
                "-c",
                script,
            ],
            input="8",
            capture_output=True,
            text=True,
        )
        assert proxy.cuts >= 1
    assert (done.returncode, done.stdout) == (8, "1\n")


@pytest.mark.parametrize(
    "typed", ["along, across", '"along"\r\n\r\n"across"\r\n', "\ufeffalong;across\n"]
)
def test_names_are_shown_with_the_solution_which_still_reads_as_numbers(
    run, server, name, tmp_path, typed
):
    (tmp_path / "names").write_text(typed)
    printed = run(
        VALLEY, "--names", tmp_path / "names", "--scales", 2, "--initial-step", 0.1
    ).stdout
    assert [line.split("# ")[1] for line in printed.splitlines()] == ["along", "across"]
    assert server.json("solution", name)["names"] == ["along", "across"]
    again = run(VALLEY, session=f"{name}-again", point=printed)
    assert numbers(again) == pytest.approx([1, 1], abs=1e-5)


def test_changed_command_is_minimised_from_the_old_solution(run, server, name):
    run(VALLEY, "--gradients-only")
    server.cli("set", name, "--objective-changed")
    bowl = """awk '{ g = g " " sprintf("%.17g", $1 - 3) } END { print 0, g }'"""
    assert numbers(run(bowl, "--gradients-only")) == pytest.approx([3, 3], abs=1e-5)
    server.cli("check", name, "--", "sh", "-c", VALLEY)
