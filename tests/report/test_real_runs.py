import json
import shlex

import border_hydra
from border_hydra.commands.main import main

TINY = [
    "experiment=dqn_cartpole",
    "network.units=[8]",
    "trainer.max_opts=4",
    "trainer.warmup_period=40",
    "agent.batch_size=8",
    "agent.n_updates_per_opt=1",
    "evaluation.episodes=2",
    "logger=none",
    "compile=false",
]


def test_trained_packs_are_grouped_and_the_repeat_command_repeats(tmp_path, capsys):
    def report(folder):
        capsys.readouterr()
        assert main(["report", str(folder), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    for kind in ("adam", "adamw"):
        border_hydra.train([*TINY, f"optimizer={kind}", "n_seeds=2", f"hydra.run.dir={tmp_path}/runs/{kind}"])
    groups = report(tmp_path / "runs")
    assert sorted((group["label"], group["n"]) for group in groups) == [
        ("optimizer=adam", 2),
        ("optimizer=adamw", 2),
    ]

    [command] = groups[0]["repeat"]
    assert main([*shlex.split(command)[1:], f"hydra.run.dir={tmp_path}/again"]) == 0
    assert report(tmp_path / "again")[0]["tasks"] == groups[0]["tasks"]
