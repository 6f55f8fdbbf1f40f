"""Builds the programs with conda-forge's toolchain, and packs them with every library but glibc.

They are installed as they are, in bin/ and lib/ of the environment, so no Python runs before them.
"""

import json
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
# An sdist has its own copy of the project.
PROJECT = HERE / "project" if (HERE / "PKG-INFO").exists() else HERE.parents[1]
CONDA = PROJECT / "build/conda"
PROGRAMS = [PROJECT / "build/portable/bin" / name for name in ("gradus", "gradus-server")]
LIBRARIES = "lib/gradus-engine"
SOURCES = ["CMake*", "dev", "environment.yml", "docker/*.service", "proto", "core", "server"]
SOURCES += ["client/CMakeLists.txt", "client/*.cc", "client/*.h", "client/cli"]
# A manylinux system has its own, older copies of these, so the wheel's go by other names.
RENAMED = {
    name: f"libgradus-{name[3:]}" for name in ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1")
}

# So do the versions of their symbols, which would otherwise read as demands on the system's copies.
# The loader only matches a version's name and hash with those in the other file.
THEIR_VERSIONS = re.compile(rb"\0(GLIBCXX|CXXABI|GCC|ZLIB)_\d")


def _run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _libraries() -> dict[str, Path]:
    """The file of each library of conda-forge that the programs load, by the name that they ask for."""
    loaded = re.findall(
        r"(\S+) => (.+) \(0x", _run("env", "-u", "LD_LIBRARY_PATH", "ldd", *PROGRAMS)
    )
    return {name: Path(path).resolve() for name, path in loaded if Path(path).is_relative_to(CONDA)}


def _pack(source: Path, target: Path, search_path: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    _run(CONDA / "bin/strip", "--strip-unneeded", target)
    target.write_bytes(THEIR_VERSIONS.sub(lambda found: found[0].lower(), target.read_bytes()))
    changes = [word for pair in RENAMED.items() for word in ("--replace-needed", *pair)]
    _run(CONDA / "bin/patchelf", *changes, target)
    if target.name in RENAMED.values():
        _run(CONDA / "bin/patchelf", "--set-soname", target.name, target)
    # Unlike a RUNPATH, an RPATH outranks the LD_LIBRARY_PATH that a cluster's modules set.
    _run(CONDA / "bin/patchelf", "--force-rpath", "--set-rpath", search_path, target)


def _notices(packages: list[dict[str, Any]], libraries: set[Path]) -> str:
    """The licences of the packages that the libraries come from."""
    texts = []
    for package in packages:
        if libraries & {CONDA / file for file in package["files"]}:
            texts.append(f"==== {package['name']} {package['version']}: {package['license']}")
            files = Path(package["extracted_package_dir"]).glob("info/licenses/**/*")
            texts += [file.read_text(errors="replace") for file in sorted(files) if file.is_file()]
    return "\n\n".join(texts)


class Engine(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if self.target_name == "sdist":
            for path in (path for pattern in SOURCES for path in PROJECT.glob(pattern)):
                build_data["force_include"][str(path)] = f"project/{path.relative_to(PROJECT)}"
            return
        _run("bash", "-c", 'source "$1" && build_engine', "bash", PROJECT / "dev")
        out, libraries = Path(self.scratch.name), _libraries()
        for program in PROGRAMS:
            _pack(program, out / "bin" / program.name, f"$ORIGIN/../{LIBRARIES}")
        for name, path in libraries.items():
            _pack(path, out / LIBRARIES / RENAMED.get(name, name), "$ORIGIN")
        packages = [
            json.loads(file.read_bytes()) for file in sorted(CONDA.glob("conda-meta/*.json"))
        ]
        (out / LIBRARIES / "LICENSES.txt").write_text(_notices(packages, set(libraries.values())))
        (glibc,) = (p["version"] for p in packages if p["name"].startswith("sysroot_"))
        build_data["shared_data"] = {
            str(file): str(file.relative_to(out)) for file in out.rglob("*") if file.is_file()
        }
        build_data["tag"] = f"py3-none-manylinux_{glibc.replace('.', '_')}_{platform.machine()}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
