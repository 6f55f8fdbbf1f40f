"""Takes the version from CMakeLists.txt and the stubs from proto/, so that neither can drift."""

import importlib.metadata
import importlib.resources
import re
import tempfile
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
STUBS = "gradus/v1"


class Metadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        cmake = (PROJECT / "CMakeLists.txt").read_text(encoding="utf-8")
        metadata["version"] = re.findall(r"project\(gradus VERSION (\S+)", cmake)[0]
        # Stubs refuse to load under anything older than what made them.
        metadata["dependencies"] = [
            f"grpcio>={importlib.metadata.version('grpcio-tools')}",
            f"protobuf>={importlib.metadata.version('protobuf')}",
            "numpy>=1.24",
            "scipy>=1.10",
        ]


def _generate_stubs(out: Path) -> None:
    arguments = [
        "protoc",
        f"-I{PROJECT / 'proto'}",
        f"-I{importlib.resources.files('grpc_tools') / '_proto'}",
        *(f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")),
        *(str(path) for path in sorted((PROJECT / "proto" / STUBS).glob("*.proto"))),
    ]
    if protoc.main(arguments) != 0:
        raise RuntimeError("protoc could not compile proto/")
    (out / STUBS / "__init__.py").touch()


class Stubs(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An sdist has its stubs and its metadata already, and an editable install imports from src/.
        is_from_sdist, is_editable = (HERE / "PKG-INFO").exists(), version == "editable"
        self.scratch = tempfile.TemporaryDirectory()
        out = HERE / "src" if is_from_sdist or is_editable else Path(self.scratch.name)
        if not is_from_sdist:
            _generate_stubs(out)
        if not is_editable:
            place = f"src/{STUBS}" if self.target_name == "sdist" else STUBS
            build_data["force_include"][str(out / STUBS)] = place

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
