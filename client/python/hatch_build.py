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

PROJECT = Path(__file__).resolve().parents[2]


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


class Stubs(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        out = Path(self.folder.name)
        arguments = [
            "protoc",
            f"-I{PROJECT / 'proto'}",
            f"-I{importlib.resources.files('grpc_tools') / '_proto'}",
            *(f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")),
            *(str(path) for path in sorted(PROJECT.glob("proto/gradus/v1/*.proto"))),
        ]
        if protoc.main(arguments) != 0:
            raise RuntimeError("protoc could not compile proto/")
        (out / "gradus/v1/__init__.py").touch()
        build_data["force_include"][str(out / "gradus/v1")] = "gradus/v1"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
