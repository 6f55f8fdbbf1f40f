"""Every block of the manual of 0.1 runs against today's server, from the clients of each release."""

import manual
import pytest
from releases import RELEASE_0_1, TODAY, TORCH_PYTHON, package_of_0_1

pytestmark = pytest.mark.upgrade

SOURCE = RELEASE_0_1.source
PAGES_WITH_FENCED_BLOCKS = ["README.md", "cli.md", "clients.md", "tuning.md", "tutorial.md"]

clients = pytest.mark.parametrize("release", [RELEASE_0_1, TODAY], ids=lambda each: each.name)


def fenced_blocks(page):
    return [block for block in manual.blocks(page.read_text()) if block.runs_as_written]


def test_every_block_runs_or_has_a_reason_not_to():
    assert manual.unaccounted_for(SOURCE) == []
    with_blocks = [name for name, page in manual.pages(SOURCE).items() if fenced_blocks(page)]
    assert with_blocks == PAGES_WITH_FENCED_BLOCKS


@clients
@pytest.mark.parametrize("page", PAGES_WITH_FENCED_BLOCKS)
def test_page_works_as_written(own_server, tmp_path, page, release):
    for block in fenced_blocks(manual.pages(SOURCE)[page]):
        manual.run(block, own_server, tmp_path, release.cli_program, release.python)


@clients
@pytest.mark.parametrize("start", manual.FRAMES_OF_0_1)
def test_indented_block_works_in_its_frame(own_server, cluster, tmp_path, start, release):
    python, variables = release.python, {}
    if manual.FRAMES[start].needs == "postgres":
        cluster.sql("DROP SCHEMA IF EXISTS gradus CASCADE")
        variables["DATABASE"] = cluster.url
    if manual.FRAMES[start].needs == "torch":
        python = TORCH_PYTHON
        if release is RELEASE_0_1:
            variables["PYTHONPATH"] = str(package_of_0_1(tmp_path / "package"))
    block = manual.framed_blocks(SOURCE)[start]
    manual.run(block, own_server, tmp_path, release.cli_program, python, **variables)
