"""Runs the blocks of today's manual. tests/support/manual.py says how."""

import re

import manual
import pytest
from cluster import Postgres
from harness import ROOT
from releases import TODAY

import gradus

PAGES = manual.pages(ROOT)
BLOCKS = {
    name: [block for block in manual.blocks(page.read_text()) if block.runs_as_written]
    for name, page in PAGES.items()
}
FRAMED = manual.framed_blocks(ROOT)


def run(block, server, folder, **variables):
    manual.run(block, server, folder, TODAY.cli_program, TODAY.python, **variables)


@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_page_works_as_written(own_server, tmp_path, page):
    blocks = BLOCKS[page]
    if page == "fleet.md":  # Its blocks share a shell, whose processes must not outlive a failure.
        code = "trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n" + "".join(
            block.code for block in blocks
        )
        blocks = [manual.Block("sh", code)]
    for block in blocks:
        if "grpcurl" not in block.code:
            run(block, own_server, tmp_path)


@pytest.mark.tools
def test_readme_drives_a_session_with_grpcurl(own_server, tmp_path):
    (block,) = (block for blocks in BLOCKS.values() for block in blocks if "grpcurl" in block.code)
    run(block, own_server, tmp_path)


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(start, marks=[pytest.mark.torch] if frame.needs == "torch" else [])
        for start, frame in manual.FRAMES.items()
        if start in FRAMED
    ],
)
def test_indented_block_works_in_its_frame(own_server, tmp_path, start):
    block = FRAMED[start]
    if manual.FRAMES[start].needs == "postgres":
        with Postgres() as database:
            run(block, own_server, tmp_path, DATABASE=database.url)
    else:
        run(block, own_server, tmp_path)


def test_every_block_runs_or_has_a_reason_not_to():
    assert manual.unaccounted_for(ROOT) == []


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("sh", "echo 10  # 1\n"),
        ("sh", "echo 1 2  # 1\n"),
        ("sh", "seq 2  # 1\n"),
        ("sh", "echo 1\\\n2  # 2\n"),
        ("sh", "echo 1\necho 2  # 1\n"),
        ("python", "print(0.81)  # 0.8\n"),
    ],
)
def test_output_that_only_contains_the_promised_text_fails(server, tmp_path, language, code):
    with pytest.raises(AssertionError, match="does not print what it promises"):
        run(manual.Block(language, code), server, tmp_path)


@pytest.mark.parametrize("page", PAGES.values(), ids=lambda page: page.name)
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
