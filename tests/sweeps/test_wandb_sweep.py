import os
import sys
from pathlib import Path

import pytest
import yaml

from border_hydra.config.yaml_file import read_yaml
from tests.runs.wandb_files import read_offline_run

FILE = Path(__file__).parents[2] / "examples" / "wandb_sweep.yaml"
SMALL = {
    "trainer.max_opts": 5,
    "trainer.warmup_period": 10,
    "evaluation.episodes": 1,
    "network.units": [8, 8],
}


@pytest.mark.slow
def test_wandbs_agent_runs_the_sweep_files_command(tmp_path, monkeypatch):
    """The agent is handed the message that W&B's server would send, and starts the process itself."""
    from wandb.wandb_agent import Agent

    sweep = yaml.safe_load(FILE.read_text())
    drawn = {
        "experiment": sweep["parameters"]["experiment"]["value"],
        "n_seeds": sweep["parameters"]["n_seeds"]["value"],
        "optimizer": "adamw",
        "optimizer.lr": 3e-05,
        "optimizer.max_grad_norm": None,
        "agent.batch_size": 96.0,
    }
    assert drawn.keys() == sweep["parameters"].keys()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_SWEEP_ID", "thesweep")
    for name in ("WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH"):  # the agent sets them; this puts them back
        monkeypatch.setenv(name, "")
    monkeypatch.delenv("WANDB_DIR", raising=False)

    agent = Agent(api=None, queue=None, sweep_id="thesweep")
    agent._sweep_command = sweep["command"]
    args = {key: {"value": value} for key, value in (drawn | SMALL).items()}
    agent._command_run({"run_id": "therun", "program": sweep["program"], "args": args})
    assert agent._run_processes["therun"].wait() == 0

    (file,) = tmp_path.glob("outputs/*/*/config.yaml")
    config = read_yaml(file)
    optimizer = config["optimizer"]
    assert (optimizer["kind"], optimizer["lr"], optimizer["max_grad_norm"]) == ("adamw", 3e-5, None)
    assert (config["agent"]["batch_size"], config["network"]["units"]) == (96, [8, 8])
    run = read_offline_run(file.parent / "seed-0")
    assert (run.id, run.sweep) == ("therun", "thesweep")
    assert any(sweep["metric"]["name"] in row for row in run.history)
