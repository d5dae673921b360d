"""The generated reference describes every key, option and public name."""

import argparse
import re
from pathlib import Path

import pytest

import border_hydra
from border_hydra import agents, networks
from border_hydra.commands import train
from border_hydra.commands.help import COMMANDS
from border_hydra.config.run import RunConfig
from border_hydra.config.schema import all_keys

reference = pytest.importorskip("tools.reference")

# Within a patch, the keys are those of the section that it patches.
PATCHED = r"agent\.(actor|critic)_config|agent_target|agent\.kind$"


@pytest.mark.slow
def test_every_key_has_a_row_or_lies_within_a_patch():
    text = reference.keys_page() + reference.agents_page()
    rows = dict(re.findall(r"^\| `([\w.]+)`(.*)", text, re.MULTILINE))
    patches = tuple(f"{key}." for key, row in rows.items() if "A patch of" in row)
    leaves = {key for key in all_keys() if not any(other.startswith(f"{key}.") for other in all_keys())}
    assert {k for k in leaves - rows.keys() if not (k.startswith(patches) or re.match(PATCHED, k))} == set()
    # The dataclass has Border's default, 10,000, and conf/ has this one.
    assert "`100000`" in rows["buffer.capacity"]
    assert "↻" in rows["trainer.max_opts"] and "↻" not in rows["optimizer.lr"]


def test_every_command_and_option_is_described():
    text = reference.commands_page()
    assert all(f"## {name}\n" in text for name in COMMANDS)
    training = text.partition("\n## ")[0]
    for action in train.build_parser()._actions:
        assert not action.option_strings or any(name in training for name in action.option_strings)


def test_every_public_name_is_described():
    listed = re.findall(r"^::: (.*)", reference.python_page(), re.MULTILINE)
    for module in (border_hydra, agents, networks):
        assert {f"{module.__name__}.{name}" for name in module.__all__} <= set(listed)


def test_a_missing_description_is_an_error():
    with pytest.raises(LookupError, match=r"RunConfig\.env has no description"):
        reference.meaning(RunConfig, "env")  # a section, which its class describes
    parser = argparse.ArgumentParser(prog="bare")
    parser.add_argument("--quiet")
    with pytest.raises(LookupError, match="bare quiet has no description"):
        list(reference.option_rows(parser))


def test_each_page_of_the_reference_has_its_file():
    folder = Path(__file__).parents[1] / "docs/reference"
    for name in reference.PAGES:
        assert f"<!-- generated: {name} -->" in (folder / f"{name}.md").read_text("utf-8")
