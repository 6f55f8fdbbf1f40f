"""The Debian packages and the CMake targets, used from outside the checkout."""

import subprocess

import pytest
from harness import BUILD, ROOT

pytestmark = pytest.mark.containers

PROGRAM = """
#include <gradus/client/client.h>
#include <gradus/core/optimizer.h>
#include <iostream>
int main(int, char** argv) {
  auto optimizer = gradus::core::Optimizer::Create({"gradient_descent", {{"learning_rate", 0.25}}}, Eigen::Vector2d(4, 4));
  if (!optimizer->Tell(optimizer->Ask()).ok()) return 1;
  std::cout << optimizer->Solution()[0] << " " << gradus::Client({.address = argv[1]}).CheckHealth();
}
"""


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "-B", folder, cwd=BUILD)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "--extract", package, "root", cwd=folder)
    return folder


def test_package_names_its_libraries_runs_the_demo_and_has_a_valid_unit(unpacked, server):
    (package,) = unpacked.glob("gradus_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends", cwd=unpacked)
    assert all(name in depends for name in ("libgrpc", "libhwy", "libpq5", "libsqlite3"))
    assert "converged" in run(
        "root/usr/bin/gradus", "--server", server.address, "demo", cwd=unpacked
    )
    unit = (unpacked / "root/usr/lib/systemd/system/gradus-server.service").read_text()
    (unpacked / "gradus-server.service").write_text(
        unit.replace("=/usr/bin", f"={unpacked}/root/usr/bin")
    )
    run(
        "systemd-analyze",
        "verify",
        "--recursive-errors=no",
        "./gradus-server.service",
        cwd=unpacked,
    )


@pytest.mark.parametrize("way", ["find_package", "FetchContent"])
def test_another_project_links_both_libraries(unpacked, server, tmp_path, way):
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    fetch = f"""include(FetchContent)
        FetchContent_Declare(gradus GIT_REPOSITORY file://{ROOT} GIT_TAG {commit})
        FetchContent_MakeAvailable(gradus)"""
    (tmp_path / "main.cc").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.25)
        project(user LANGUAGES C CXX)
        {fetch if way == "FetchContent" else "find_package(gradus 0.1 CONFIG REQUIRED)"}
        add_executable(user main.cc)
        target_link_libraries(user PRIVATE gradus::core gradus::client)""")
    run(
        "cmake",
        "-B",
        "build",
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={unpacked}/root/usr",
        cwd=tmp_path,
    )
    run("ninja", "-C", "build", "user", cwd=tmp_path)
    assert run("build/user", server.address, cwd=tmp_path) == "3 OK"
