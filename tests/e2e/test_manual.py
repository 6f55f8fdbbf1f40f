"""Runs the manual's fenced blocks as written. A comment at the end of a line is part of the output."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, clean_environment

import gradus

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    page.name: re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)
    for page in PAGES
}


def run(blocks, server, folder):
    path = os.pathsep.join(
        [str(BUILD / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    for language, code in blocks:
        program = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
        done = subprocess.run(
            [*program, "-c", code.replace("127.0.0.1:50051", server.address)],
            cwd=folder,
            capture_output=True,
            text=True,
            env=clean_environment(PATH=path, GRADUS_SERVER=server.address),
        )
        assert done.returncode == 0, code + done.stderr
        for promised in re.findall(r"\S  +# (.{1,20})$", code, re.M):
            assert promised in done.stdout, code + done.stdout


@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_page_works_as_written(own_server, tmp_path, page):
    run([block for block in BLOCKS[page] if "grpcurl" not in block[1]], own_server, tmp_path)


@pytest.mark.tools
def test_readme_drives_a_session_with_grpcurl(own_server, tmp_path):
    (block,) = (block for block in BLOCKS["README.md"] if "grpcurl" in block[1])
    run([block], own_server, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            assert (
                f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
            ), anchor


def test_one_version_serves_every_part(server):
    chart = (ROOT / "docker/chart/Chart.yaml").read_text()
    versions = {
        gradus.__version__,
        server.cli("--version").stdout.strip(),
        server.json("methods")["version"],
    }
    assert versions | set(re.findall(r"ersion: (\d+\.\d+\.\d+)", chart)) == {gradus.__version__}
