import re
import shlex
from pathlib import Path

import pytest

from border_hydra.commands.main import main
from tests.training.tiny import summary

ROOT = Path(__file__).parents[1]
SMALL = ["trainer.max_opts=3", "trainer.warmup_period=9", "evaluation.episodes=1", "network.units=[8]"]


@pytest.mark.slow
def test_the_readmes_commands_run_at_a_small_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^border-hydra .*", (ROOT / "README.md").read_text(), re.MULTILINE):
        arguments = shlex.split(line, comments=True)[1:]
        trains = arguments[0] == "-m" or "=" in arguments[0]
        assert main([*arguments, *([*SMALL, "logger=none"] if trains else [])]) == 0, line
    # One run, its rerun, four seeds and four jobs.
    assert [summary(file.parent)["status"] for file in tmp_path.rglob("summary.json")] == ["finished"] * 10


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_between_the_docs_leads_to_its_file_and_heading():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
    links = [
        (page.name, page.parent / (file or page.name), anchor)
        for page in pages
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text())
    ]
    assert len(links) > 20
    assert [link for link in links if not link[1].exists()] == []
    # The reference has its headings only in the site, whose build checks them.
    written = [link for link in links if link[2] and link[1].parent.name != "reference"]
    assert [link for link in written if link[2] not in anchors(link[1])] == []
