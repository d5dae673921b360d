"""Writes a new format's fixtures with the installed source: python -m tests.release.write_fixtures FOLDER

Names after the folder choose some of the runs, for a format that changes only those.
"""

import contextlib
import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytorch_lightning as pl

from border_hydra.commands.main import main
from tests.envs.goal_tasks import BITS
from tests.envs.masked_task import ENV as MASKED
from tests.release.figures import actions_of, figures_of, runs_in
from tests.training.tiny import write_dataset

TINY = shlex.split("""
    logger=none device=cpu compile=false network.units=[4] agent.batch_size=4 buffer.capacity=32
    evaluation.episodes=1 env.max_episode_steps=15 trainer.max_opts=12 trainer.warmup_period=10
    trainer.opt_interval=1 trainer.eval_interval=6 checkpoint.keep=1
""")
POLE, PENDULUM = "env.id=CartPole-v1", "env.id=Pendulum-v1"
DATA = f"{PENDULUM} dataset.source=data.npz"
SCALED = "env.normalize_obs=true env.normalize_reward=true"
PPO = "agent=ppo env.n_envs=2 trainer.opt_interval=8 trainer.warmup_period=0 agent.n_epochs=1"
MEMORY = "network.memory=gru network.memory_size=4 agent.sequence_length=2"
VARIANT = "evaluation.variants.short.max_episode_steps=5"
ONCE = "agent.n_updates_per_opt=1"
WRAPPED = "env.wrappers=[{_target_:gymnasium.wrappers.NormalizeObservation}]"
RUNS = {
    "dqn": f"agent=dqn {POLE} buffer=prioritized optimizer.schedule=linear optimizer.schedule_opts=24",
    "dqn-wrapped": f"agent=dqn {POLE} {WRAPPED}",
    "dqn-her": f"agent=dqn env.id={BITS} env.kwargs.form=bytes buffer=her",
    "dqn-copies": f"agent=dqn env.id={BITS} buffer=her env.n_envs=8 env.max_episode_steps=3",
    "iqn": f"agent=iqn {POLE} agent.model_config.embed_dim=4",
    "sac-pack": f"agent=sac {PENDULUM} n_seeds=2",
    "sac-scaled": f"agent=sac {PENDULUM} {SCALED}",
    "sac-dynamics": f"agent=sac {PENDULUM} critic.dynamics_units=[4] critic.n_atoms=5",
    "sac-masked": f"agent=sac {MASKED}",
    "own": f"agent=sac agent._target_=border_hydra.agents.sac.Sac {PENDULUM}",
    "annealed": f"agent=dqn {POLE} callbacks.anneal._target_=tests.release.write_fixtures.Anneal",
    "secret": f"agent=dqn {POLE} callbacks.anneal._target_=tests.release.write_fixtures.AnnealByWord "
    "callbacks.anneal.word=${oc.env:FIXTURE_WORD}",
    "td3": f"agent=td3 {PENDULUM}",
    "tqc": f"agent=tqc {PENDULUM} agent.n_quantiles=4",
    "crossq": f"agent=crossq {PENDULUM}",
    "ppo": f"{PPO} {PENDULUM} {SCALED}",
    "ppo-memory": f"{PPO} {POLE} {MEMORY}",
    "ppo-batched": f"{PPO} {POLE} env.vector=native agent.desired_kl=0.01",
    "pqn": f"{PPO} agent=pqn {POLE}",
    "sac-memory": f"agent=sac {PENDULUM} {MEMORY} agent.burn_in=1",
    "dqn-scheduled": f"agent=dqn {POLE} schedules.agent.discount_factor.to=0.9 {VARIANT}",
    "sac-rising": f"agent=sac {PENDULUM} schedules.agent.gamma={{start:0.999,rise_only:true}}",
    "flow_bc": f"agent=flow_bc {DATA} agent.chunk=2",
    "awac-both": f"agent=awac {DATA} dataset.online=true dataset.normalize_obs=true",
    "rlpd-both": f"agent=rlpd {DATA} {ONCE} critic.n_nets=3 dataset.normalize_obs=true {SCALED}",
    "iql": f"agent=iql {DATA} dataset.normalize_obs=true dataset.reward_scale=0.1",
    "cql": f"agent=cql {DATA} agent.n_action_samples=2",
    "td3_bc": f"agent=td3_bc {DATA}",
    "rebrac": f"agent=rebrac {DATA}",
    "bc": "agent=bc dataset.source=collected dataset.normalize_obs=true",
    "cql-discrete": "agent=cql dataset.source=collected",
}
VARIABLES = {"FIXTURE_WORD": "sesame"}
STOP = "callbacks.stop._target_=tests.release.write_fixtures.StopSecondJob"
SWEEPS = {
    "sweep": f"agent=dqn {POLE} {STOP} optimizer.lr=0.01,0.02,0.03",
    "study": f"agent=sac {PENDULUM} {STOP} hydra/sweeper=optuna hydra.sweeper.n_trials=3 "
    "optimizer.lr=tag(log,interval(1e-4,1e-1))",
    "study-tasks": f"agent=sac {PENDULUM},MountainCarContinuous-v0 {STOP} hydra/sweeper=optuna "
    "hydra.sweeper.n_trials=3 hydra.sweeper.n_startup_trials=2 optimizer.lr=tag(log,interval(1e-4,1e-1))",
    "population": f"agent=sac {PENDULUM} {STOP} hydra/sweeper=pbt hydra.sweeper.population=2 "
    "optimizer.lr=tag(log,interval(1e-4,1e-1))",
}


class Anneal(pl.Callback):
    def on_opt_end(self, trainer, agent):
        agent.gamma.mul_(0.99)


class AnnealByWord(pl.Callback):
    """Goes on as it did only if its word comes back whole."""

    def __init__(self, word):
        self.word = word

    def on_opt_end(self, trainer, agent):
        agent.gamma.mul_(1 - len(self.word) / 100)

    def state_dict(self):
        return {"word": self.word}

    def load_state_dict(self, state):
        self.word = state["word"]


class StopSecondJob(pl.Callback):
    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == 7 and agent.loop.live[-1].recorder.folder.path.name == "1":
            os.kill(os.getpid(), signal.SIGTERM)


def write(out, names):
    os.environ.update(VARIABLES)
    write_dataset("data.npz", seed=0)
    for name in names:
        assert main([*TINY, *RUNS[name].split(), f"hydra.run.dir={name}"]) == 0
        if name == "dqn":
            assert main(["collect", name, "--out=collected", "--steps=40", "--epsilon=0.5"]) == 0
    for name, given in SWEEPS.items():
        assert main(["-m", *TINY, *given.split(), f"hydra.sweep.dir={name}"]) == 143
    here = f"{Path.cwd()}/"
    for file in [*Path().rglob("*.yaml"), *Path().rglob("*.json")]:
        file.write_text(file.read_text().replace(here, ""))
    acted = {run.as_posix(): np.ravel(actions_of(run)).tolist() for run in runs_in(".")}
    shutil.copytree(".", out, ignore=shutil.ignore_patterns(".lock"))
    (out / "acted.json").write_text(json.dumps(acted) + "\n")

    for name in names:
        assert main(["resume", name, "trainer.max_opts=24", "--trust"]) == 0
    for name in SWEEPS:
        assert main(["resume", name, "--trust"]) == 0
    continued = {run.as_posix(): figures_of(run) for run in runs_in(".")}
    (out / "continued.json").write_text(json.dumps(continued, indent=1) + "\n")


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write(destination, sys.argv[2:] or list(RUNS))
