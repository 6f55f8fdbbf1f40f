"""Today's build and release 0.1, which `./dev upgrade` builds, behind one interface."""

import contextlib
import dataclasses
import sys
import tempfile
from pathlib import Path

from harness import BUILD, CLI, ROOT, SERVER, Server


@dataclasses.dataclass(frozen=True)
class Release:
    name: str
    source: Path
    server_program: Path
    cli_program: Path
    python: Path  # An interpreter that has this release's Python package.

    def program(self, name):
        return self.server_program.with_name(name)

    def server(self, folder, *flags, **options):
        return Server(
            folder, *flags, program=self.server_program, cli_program=self.cli_program, **options
        )

    @contextlib.contextmanager
    def temporary_server(self, *flags):
        # The data is in the build folder, since /tmp may be memory, where a sync costs nothing.
        with tempfile.TemporaryDirectory(dir=BUILD) as folder, self.server(folder, *flags) as made:
            yield made


TODAY = Release("today", ROOT, SERVER, CLI, Path(sys.executable))

RELEASE_0_1 = Release(
    "0.1",
    ROOT / "build/0.1/source",
    ROOT / "build/0.1/source/build/release/bin/gradus-server",
    ROOT / "build/0.1/source/build/release/bin/gradus",
    ROOT / "build/0.1/venv/bin/python",
)

# This interpreter has PyTorch and today's package.
TORCH_PYTHON = ROOT / "build/torch/bin/python"


def package_of_0_1(folder):
    """Fills a folder that, on PYTHONPATH, puts 0.1's package in front of an interpreter's own."""
    installed = list(RELEASE_0_1.python.parents[1].glob("lib/python*/site-packages/gradus*"))
    assert installed, "the Python package of 0.1 is missing; ./dev upgrade installs it"
    folder.mkdir()
    for path in installed:
        (folder / path.name).symlink_to(path)
    return folder
