"""Makes a stored run's record again on this processor, with the source that wrote its format.

A bias that feeds batch normalisation can have a gradient of rounding errors alone, which Adam turns into
steps. Where a run of CrossQ ends thus depends on the processor, and its stored record suits only some.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.release.figures import figures_of

COMMITS = {"format-1/crossq": "b4b6944", "format-2/crossq": "8bc07de", "format-3/crossq": "3e81a0c"}


def record_for(stored, scratch):
    """Return the record to compare with: the stored one for other runs, or without the git history."""
    commit = COMMITS.get(f"{stored.parent.name}/{stored.name}")
    archive, git = scratch / "source.tar", ["git", "-C", Path(__file__).parents[2], "archive", "-o"]
    if not commit or subprocess.run([*git, archive, commit, "src"], check=False).returncode:
        return stored.parent / "continued.json"
    shutil.unpack_archive(archive, scratch)
    run = shutil.copytree(stored, scratch / stored.name)
    command = [sys.executable, "-m", "border_hydra", "resume", run.name, "trainer.max_opts=24"]
    subprocess.run(command, cwd=scratch, env=os.environ | {"PYTHONPATH": str(scratch / "src")}, check=True)
    assert f"format-{json.loads((run / 'summary.json').read_text())['format_version']}" == stored.parent.name
    record = scratch / "continued.json"
    record.write_text(json.dumps({run.name: figures_of(run)}))
    return record
