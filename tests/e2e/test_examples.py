"""Each example is built, linted and run with its language's own tools, through a proxy that keeps
cutting the connection in place of a reply."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, clean_environment
from objectives import rosenbrock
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
    "go": ('go generate && go vet . && test -z "$(gofmt -l main.go)"', "go run ."),
    "typescript": ("npm ci && npm run build && npm run lint", "npm start --silent"),
    "java": ("mvn -B -q compile checkstyle:check", "mvn -B -q exec:java"),
    "rust": ("cargo fmt --check && cargo clippy -- -D warnings && cargo build", "cargo run -q"),
}


def shell(command, language, **variables):
    done = subprocess.run(
        command,
        shell=True,
        cwd=ROOT / "client/examples" / language,
        capture_output=True,
        text=True,
        env=clean_environment(**variables),
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "language",
    [
        pytest.param(name, marks=() if name in ("cpp", "python") else pytest.mark.tools)
        for name in EXAMPLES
    ],
)
def test_example_arrives_at_the_same_solution(server, client, language):
    build, run = EXAMPLES[language]
    shell(build, language)
    with breaking_proxy(server.address, after_bytes=2000) as proxy:
        printed = shell(run, language, GRADUS_SERVER=proxy.address)
        assert proxy.cuts >= 2
    solution = [float(word) for word in re.findall(r"\d\.\d+", printed)]
    assert solution == pytest.approx([1, 1], abs=1e-5)
    assert solution == list(gradus.minimize(rosenbrock, [-1.2, 1], client=client).x)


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
