"""Where CrossQ's recorded actor size misses, takes it again with the source that wrote its format.

In CrossQ's actor, a bias that feeds batch normalisation can have a gradient of rounding errors alone, which
Adam turns into steps. The stored size of the actor's weights thus suits only some processors.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.release.figures import SIZE_TOLERANCE, figures_of
from tests.training.tiny import summary

COMMITS = {
    "format-1/crossq": "b4b69448d51d8c4168671fa95e5f04fded3b5a96",
    "format-2/crossq": "8bc07de94596247ba820844d70f961f475d8b0fd",
    "format-3/crossq": "3e81a0cd54b1c6bfe68875a77832908889162d8d",
}


def actor_size(run):
    return figures_of(run)["weights"]["actor.pt"]


def record_for(stored, resumed, scratch):
    """Return the record to compare with: the stored one for other runs, where it fits, or without history."""
    record, commit = stored.parent / "continued.json", COMMITS.get(f"{stored.parent.name}/{stored.name}")
    if not commit:
        return record
    figures = json.loads(record.read_text())
    sizes = figures[stored.name]["weights"]
    if abs(actor_size(resumed) - sizes["actor.pt"]) <= SIZE_TOLERANCE:
        return record
    archive, git = scratch / "source.zip", ["git", "-C", Path(__file__).parents[2], "archive", "-o"]
    if not shutil.which("git") or subprocess.call([*git, archive, commit, "src"]):
        return record
    shutil.unpack_archive(archive, scratch)
    run = shutil.copytree(stored, scratch / stored.name)
    command = [sys.executable, "-m", "border_hydra", "resume", run.name, "trainer.max_opts=24"]
    subprocess.run(command, cwd=scratch, env=os.environ | {"PYTHONPATH": str(scratch / "src")}, check=True)
    assert f"format-{summary(run)['format_version']}" == stored.parent.name  # so it was not today's source
    sizes["actor.pt"] = actor_size(run)
    (scratch / record.name).write_text(json.dumps(figures))
    return scratch / record.name
