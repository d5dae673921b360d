"""Tiny real runs, and the environments and callbacks that the training tests put into them."""

import json
import os
import signal
from functools import cache

import gymnasium as gym
import numpy as np
import pytorch_lightning as pl
from safetensors.numpy import load_file

from border_hydra.config.compose.composer import compose_config, hydra_app
from border_hydra.config.compose.raw import to_raw, translated_errors
from border_hydra.jobs.train import Job, resume_run, run_job

BASE = {
    "logger": "none",
    "device": "cpu",
    "compile": "false",
    "network.units": "[8]",
    "agent.batch_size": 8,
    "agent.n_updates_per_opt": 1,
    "buffer.capacity": 64,
    "evaluation.episodes": 1,
    "env.max_episode_steps": 25,
    "trainer.max_opts": 40,
    "trainer.warmup_period": 10,
    "trainer.opt_interval": 1,
    "trainer.eval_interval": 15,
    "trainer.save_interval": "null",
    "trainer.record_agent_info_interval": 3,
    "trainer.record_compute_cost_interval": 5,
    "trainer.flush_record_interval": 12,
}
UNSCALED = ("env.normalize_obs=false", "env.normalize_reward=false", "dataset.normalize_obs=false")
DQN = ("agent=dqn", "env.id=CartPole-v1")
SAC = ("agent=sac", "env.id=Pendulum-v1")
PPO = (
    "agent=ppo",
    "env.id=CartPole-v1",
    "env.n_envs=3",
    "trainer.opt_interval=24",
    "trainer.warmup_period=0",
)
PPO += ("agent.n_updates_per_opt=null", "agent.n_epochs=2", "buffer.capacity=10000")


def overrides(*given):
    """The last value given for a key wins. No schedule follows the budget, so a run extends exactly."""
    keys = BASE | dict(item.split("=", 1) for item in given)
    keys.setdefault("optimizer.schedule", "constant")
    if keys.get("agent", "dqn") in ("dqn", "iqn") and "agent.explorer" not in keys:
        keys.setdefault("agent.explorer.final_step", 8000)
    if keys.get("buffer") == "prioritized":
        keys.setdefault("buffer.per_config.n_opts_final", 500)
    return [f"{key}={value}" for key, value in keys.items()]


@cache
def _sweep():
    with hydra_app() as hydra:
        return hydra.config_loader, compose_config(hydra, [])


def composed(given):
    """As a sweep's job is, which merges the files once for all. Otherwise that is half of a tiny run."""
    loader, master = _sweep()
    with hydra_app(), translated_errors(given):
        return to_raw(loader.load_sweep_config(master, given))


def train(run_dir, *given):
    return run_job(Job(composed(overrides(*given)), run_dir))


def write_dataset(path, seed, size=100):
    rng = np.random.default_rng(seed)
    obs, actions = rng.uniform(-1, 1, (size, 3)), rng.uniform(-2, 2, (size, 1))
    ends = np.arange(size) % 20 == 19
    np.savez(path, observations=obs, actions=actions, rewards=obs[:, 0], terminals=ends)
    return path


def rows(run_dir, key=None):
    records = map(json.loads, (run_dir / "metrics.jsonl").read_text().splitlines())
    return [row for row in records if key is None or key in row]


def steps(run_dir, key):
    return [(row["opt_steps"], row["env_steps"]) for row in rows(run_dir, key)]


def summary(run_dir):
    return json.loads((run_dir / "summary.json").read_text())


def as_format_1(run_dir):
    """Take away the marks by which the files of an unscaled run tell today's format."""
    config, spaces, result = (run_dir / name for name in ("config.yaml", "spaces.json", "summary.json"))
    config.write_text(config.read_text().partition("\n")[2])
    spaces.write_text(
        json.dumps({k: v for k, v in json.loads(spaces.read_text()).items() if k != "format_version"})
    )
    result.write_text(json.dumps(summary(run_dir) | {"format_version": 1}))


def weights(run_dir, which="last"):
    files = sorted((run_dir / which).iterdir())
    assert files
    return {(file.name, name): array.tobytes() for file in files for name, array in load_file(file).items()}


def outcome(run_dir):
    """All that a resume must reproduce: everything but the timings."""
    fields = ("status", "opt_steps", "env_steps", "eval_return", "best_eval_return", "inexact_resumes")
    return {
        "last": weights(run_dir),
        "best": weights(run_dir, "best"),
        "metrics": [{k: v for k, v in row.items() if not k.startswith("time/")} for row in rows(run_dir)],
        "summary": {name: summary(run_dir)[name] for name in fields},
    }


class Interrupt(pl.Callback):
    """Sends this process a real signal at an update or, if `at` says so, at an env step."""

    at = None

    def on_update_end(self, trainer, agent):
        self._check(("update", agent.loop.clock.updates))

    def on_idle_env_step(self, trainer, agent):
        self._check(("env step", agent.loop.env_steps))

    def _check(self, now):
        if now == Interrupt.at:
            Interrupt.at = None
            os.kill(os.getpid(), signal.SIGTERM)


INTERRUPT = f"+callbacks.interrupt._target_={__name__}.Interrupt"


def interrupted_and_resumed(folder, at, *given):
    """The outcomes of a run's members when it is stopped at each of `at`, and when it is not."""
    Interrupt.at = None
    train(folder / "whole", *given, INTERRUPT)
    for number, Interrupt.at in enumerate(at):
        result = (
            resume_run(folder / "cut", trust=True) if number else train(folder / "cut", *given, INTERRUPT)
        )
        assert result.status == "interrupted"
    assert resume_run(folder / "cut", trust=True).status == "finished"
    names = [path.name for path in sorted(folder.glob("whole/seed-*"))] or [""]
    return [[outcome(folder / run / name) for name in names] for run in ("cut", "whole")]


class Faulty(gym.Env):
    """Goes wrong in a chosen way at its `after`-th step."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, fault, after=30):
        self.fault, self.left = fault, after

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        self.left -= 1
        fault = self.fault if self.left == 0 else None
        if fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        obs = self._observe() * np.float32(np.nan if fault == "observation" else 1)
        return obs, np.inf if fault == "reward" else 1.0, False, False, {}

    def _observe(self):
        rng = np.random.default_rng() if self.fault == "unrepeatable" else self.np_random
        return rng.random(2, np.float32)


gym.register("Faulty-v0", entry_point=Faulty)
FAULTY = ("agent=dqn", "env.id=Faulty-v0")
