"""One conformance suite for the six examples. Each is built and linted with its language's own tools."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, ROOT, Server, clean_environment, wait_until
from proxy import breaking_proxy

import gradus

PREFIX = BUILD / "installed"
EXAMPLES = {
    "cpp": (
        f'cmake --install "{BUILD}" --prefix "{PREFIX}" && cmake -B build -G Ninja -DCMAKE_PREFIX_PATH="{PREFIX}"'
        " && ninja -C build",
        "build/minimize",
    ),
    "python": ("true", f'"{sys.executable}" minimize.py'),
    "go": ('go generate && go vet . && test -z "$(gofmt -l *.go)" && go build', "./minimize"),
    "typescript": ("npm ci && npm run build && npm run lint", "node dist/main.js"),
    "java": (
        "mvn -B -q compile checkstyle:check dependency:build-classpath -Dmdep.outputFile=target/jars",
        'java -cp "target/classes:$(cat target/jars)" Minimize',
    ),
    "rust": (
        "cargo fmt --check && cargo clippy -- -D warnings && cargo build",
        "target/debug/minimize",
    ),
}
MILLION = 1_000_000


def launch(command, language, **variables):
    return subprocess.Popen(
        command,
        shell=True,
        cwd=ROOT / "client/examples" / language,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=clean_environment(**variables),
    )


def finish(process, seconds=900):
    try:
        out, errors = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, errors)


def shell(command, language, **variables):
    done = finish(launch(command, language, **variables))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=() if name in ("cpp", "python") else pytest.mark.tools)
        for name in EXAMPLES
    ],
)
def example(request):
    """Starts the example with an address, its arguments and other variables."""
    build, run = EXAMPLES[request.param]
    shell(build, request.param)

    def start(address, *arguments, **variables):
        command = " ".join(["exec", run, *map(str, arguments)])
        return launch(command, request.param, GRADUS_SERVER=address, **variables)

    return start


def start_of(size):
    return np.ravel([[-1.2 + i / size, 1] for i in range(0, size, 2)])


def solve(client, size, **settings):
    """The solution by another way, with nothing going wrong."""

    def objective(x):
        across, along = x[1::2] - x[::2] * x[::2], 1 - x[::2]
        gradient = np.column_stack([-400 * x[::2] * across - 2 * along, 200 * across])
        return np.cumsum(100 * across * across + along * along)[-1], gradient.ravel()

    return gradus.minimize(objective, start_of(size), client=client, ephemeral=True, **settings).x


def assert_prints(done, solution, code=0):
    assert done.returncode == code, done.stderr
    assert [float(word) for word in done.stdout.split()] == [solution[0], solution[-1]]


def assert_is_refused(process, words):
    began = time.monotonic()
    done = finish(process)
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert words in done.stderr
    assert time.monotonic() - began < 30, "it was sent again"


def test_cut_connections_change_nothing_and_no_session_is_left(example, own_server):
    with breaking_proxy(own_server.address, after_bytes=2000) as proxy:
        done = finish(example(proxy.address))
        assert proxy.cuts >= 2
    with gradus.Client(own_server.address) as client:
        assert client.list() == []
        solution = solve(client, 2)
    assert solution == pytest.approx([1, 1], abs=1e-5)
    assert_prints(done, solution)


def test_million_parameters_cross_whole_through_cuts_until_the_session_stops(example, own_server):
    with gradus.Client(own_server.address) as client:
        session = client.create(start_of(MILLION), "lbfgs", session_id="large", resume=True)
        session.update(max_steps=3)
        # Each connection is cut in the middle of its third point.
        with breaking_proxy(own_server.address, after_bytes=20 * MILLION) as proxy:
            done = finish(example(proxy.address, MILLION, "large"))
            assert proxy.cuts >= 1
        solution = solve(client, MILLION, max_steps=3)
        assert_prints(done, solution, code=1)
        assert np.array_equal(session.solution(), solution)
        session.refresh()
        assert session.progress.stop_reason in done.stderr


def test_server_may_restart_and_a_rerun_takes_no_step(example, own_server):
    size = 40_000
    with gradus.Client(own_server.address) as client:
        session = client.create(start_of(size), "lbfgs", session_id="run", resume=True)
        session.update(max_steps=30)
        running = example(own_server.address, size, "run")
        wait_until(lambda: session.describe().progress.steps >= 2)
        own_server.kill()
        assert running.poll() is None
        own_server.start()
        solution = solve(client, size, max_steps=30)
        assert_prints(finish(running), solution, code=1)
        assert_prints(finish(example(own_server.address, size, "run")), solution, code=1)
        assert session.describe().progress.steps == 30


def test_refusal_ends_it_at_once_with_the_servers_words(example, tmp_path):
    with Server(tmp_path, "--max-dimension", 100_000) as server:
        server.cli("create", "taken", "--method", "adam", "--dimension", 2)
        assert_is_refused(example(server.address, 2, "taken"), "taken")
        # This one comes while the client is still sending.
        assert_is_refused(example(server.address, MILLION), "--max-dimension")


def test_token_is_sent_but_never_in_the_clear_to_another_host(example, client, tmp_path):
    token = "0123456789abcdef" * 2
    with Server(tmp_path, "--tokens", token) as server:
        assert_prints(finish(example(server.address, GRADUS_TOKEN=token)), solve(client, 2))
        assert_is_refused(example(server.address), "token")
        # This address reaches the same server, but does not say that it is this machine's.
        elsewhere = server.address.replace("127.0.0.1", "0.0.0.0")
        assert_is_refused(example(elsewhere, GRADUS_TOKEN=token), "unencrypted")


def test_tls_with_an_authority_of_the_users(example, client, tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    subprocess.run(
        f"{make} -subj /CN=authority -keyout ca.key -out ca.crt && {make} -subj /CN=server"
        " -CA ca.crt -CAkey ca.key -addext subjectAltName=DNS:localhost"
        " -addext basicConstraints=CA:FALSE -keyout server.key -out server.crt",
        shell=True,
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    flags = "--tls-cert", tmp_path / "server.crt", "--tls-key", tmp_path / "server.key"
    with Server(tmp_path, *flags) as server:
        address = server.address.replace("127.0.0.1", "tls://localhost")
        done = finish(example(address, GRADUS_TLS_CA=str(tmp_path / "ca.crt")))
    assert_prints(done, solve(client, 2))


@pytest.mark.parametrize("flag", ["-mavx2", "-march=native"])
def test_cpp_example_works_when_built_for_wider_vectors_than_the_library(server, tmp_path, flag):
    if flag == "-mavx2" and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no AVX2")
    shell(
        f'cmake --install "{BUILD}" --prefix "{PREFIX}" && cmake -B "{tmp_path}" -G Ninja'
        f' -DCMAKE_PREFIX_PATH="{PREFIX}" -DCMAKE_CXX_FLAGS={flag} && ninja -C "{tmp_path}"',
        "cpp",
    )
    printed = shell(f'"{tmp_path}/minimize"', "cpp", GRADUS_SERVER=server.address)
    assert [float(word) for word in printed.split()] == pytest.approx([1, 1], abs=1e-5)


def test_cpp_library_holds_no_eigen_code():
    """Eigen allocates by the compiler's flags, so all its code must be compiled with the caller."""
    symbols = shell(f'nm --demangle "{BUILD}/client/libgradus_client.a"', "cpp").splitlines()
    assert any("UntypedSession::Tell" in symbol for symbol in symbols)
    assert [symbol for symbol in symbols if re.search(r" [TtWU] .*Eigen::", symbol)] == []
    # Eigen calls these, so they would show even where its own functions had been inlined.
    assert not {symbol.split()[-1] for symbol in symbols if symbol} & {"malloc", "realloc", "free"}
