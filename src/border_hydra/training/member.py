"""One of the runs that train side by side in a pack."""

import copy
import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

from border_hydra.agents.core.base import Agent
from border_hydra.agents.core.build import build_agent
from border_hydra.agents.core.scalars import Scalars
from border_hydra.agents.core.weights import file_names, save_weights
from border_hydra.buffers.buffer import make_buffer
from border_hydra.buffers.goal_table import DatasetGoals
from border_hydra.buffers.hindsight import Hindsight
from border_hydra.buffers.spec import Arrays
from border_hydra.config.run import BatchedConfig, RunConfig
from border_hydra.config.secrets import conceal, redact, unconceal
from border_hydra.console import log
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs import wrapper_statistics
from border_hydra.envs.batched.probe import make_simulator
from border_hydra.envs.batched.simulator import Simulator
from border_hydra.envs.copies.copies import EnvCopies
from border_hydra.envs.goals import GoalQuery, GoalRewards
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.steps import Steps
from border_hydra.errors import InputError, NonFiniteError, machine_cause
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.policy import load_run_weights
from border_hydra.runs.state_file import State
from border_hydra.training.clock import Clock
from border_hydra.training.optimizers import Optimizers
from border_hydra.training.recorder import Recorder
from border_hydra.training.statistics import Statistics
from border_hydra.training.task import Task

_INIT, _ENV, _EXPLORE, _UPDATE, _REPLAY, _RESET = range(6)  # each use of randomness has a stream of its own
_HELD_STEPS = 32  # for which `trainer.warmup_actions=held` repeats an action
_MOST_COPIES_APART = 16  # the episodes of more copies are pooled into records
_POOLED_STEPS = 32  # of each copy, for one such record

Status = Literal["running", "stopped", "pruned", "failed"]  # a running one ends as the run does


class Member:
    """Owns all that is one run's own: its agent, environments, buffer, statistics and generators."""

    recorder: Recorder  # set once the folder is ours to write
    on_leaving: Callable[["Member"], None]  # set by the run
    on_episode_end: Callable[[dict[str, float], int], None] | None = None  # set if the agent has that hook
    derive: Callable[[int, tuple[str, ...], Arrays], None]  # the engine's; set by the run
    scalars: Scalars  # set by the run
    optimizers: Optimizers  # set once Lightning asks for them

    def __init__(self, index: int, config: RunConfig, task: Task, clock: Clock) -> None:
        self.index = index
        self.config = config
        self.status: Status = "running"
        self.stop_requested = False
        self._clock = clock
        self.explore_rng, self.update_rng = self._stream(_EXPLORE), self._stream(_UPDATE)
        self.agent = build_agent(config, task.spaces, int(self._stream(_INIT).integers(2**63)))
        self.weight_files = file_names(self.agent) | {wrapper_statistics.FILE}
        self.spec = self.agent.data_spec()
        self._gamma: Any = dict(self.agent.named_buffers()).get("gamma")
        self._first_gamma, self._discount = self._read_gamma(), config.agent.discount
        self.statistics = Statistics(self.agent.scaling, task.spaces, config, lambda: self.discount)
        self.acting_state = {name: field.zeros(config.env.n_rows) for name, field in self.spec.state.items()}
        rng = self._stream(_REPLAY, config.buffer.seed)
        data = task.dataset.train if task.dataset else None
        self.buffer = make_buffer(config, self.spec, task.spaces, rng, data, self._derive, self._goal_rewards)
        self._hindsight = self.buffer if isinstance(self.buffer, Hindsight) else None
        self.env_spaces = task.spaces.replace(info=self.spec.info)  # with what to read from each info
        self.envs = self._open_envs(self.env_spaces) if config.online else None
        if self._hindsight is not None and data is not None:
            self._relabel_dataset(self._hindsight, data, task.spaces)
        self.pending: Steps | None = None  # the latest block of steps, until all of it has been stored

    @property
    def discount(self) -> float:
        """The agent's discount, which a schedule or a hook may have changed from the configured one."""
        return self._discount if (now := self._read_gamma()) == self._first_gamma else now

    def view_discount(self) -> None:
        """Once the engine has placed the buffers, read γ through NumPy. PyTorch's call costs 2% of a step."""
        if self._gamma is not None and self._gamma.is_cpu:
            self._gamma = self._gamma.detach().numpy()

    def _read_gamma(self) -> float:
        return self._gamma.item() if self._gamma is not None and self._gamma.ndim == 0 else 0.0

    def fresh_agent(self) -> Agent:
        """Build the agent anew, with weights that depend on the seed and on how far the run has got."""
        rng = self._stream(_RESET, self._clock.updates, self._clock.env_steps)
        return build_agent(self.config, self.agent.spaces, int(rng.integers(2**63)))

    def _stream(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=key))

    def _open_envs(self, spaces: Spaces) -> EnvCopies | Simulator:
        config, rng = self.config.env, self._stream(_ENV)
        if not isinstance(config, BatchedConfig):
            return EnvCopies(config, spaces, rng, goals=self._hindsight is not None)
        with ExitStack() as stack:
            simulator = make_simulator(config, spaces, rng, config.n_envs, training=True)
            stack.enter_context(closing(simulator))
            simulator.restart()
            stack.pop_all()
        return simulator

    def _relabel_dataset(self, buffer: Hindsight, data: Transitions, spaces: Spaces) -> None:
        assert isinstance(self.envs, EnvCopies)
        with ExitStack() as stack:
            stack.callback(self.close)
            buffer.relabel_dataset(
                DatasetGoals(data, spaces, self.config.dataset.reward_scale, self.envs.goal_rewards)
            )
            stack.pop_all()

    def _derive(self, names: tuple[str, ...], rollout: Arrays) -> None:
        self.derive(self.index, names, rollout)

    def _goal_rewards(self, query: GoalQuery) -> GoalRewards:
        assert isinstance(self.envs, EnvCopies)
        answer, dataset = self.envs.goal_rewards(query), self.config.dataset
        self.statistics.add_relabelled_rewards(answer.rewards * dataset.reward_scale + dataset.reward_shift)
        return answer

    def warmup_actions(self, count: int) -> list[np.ndarray]:
        """Draw random actions for the first `count` copies of the environment."""
        rng = self.explore_rng
        if self.config.trainer.warmup_actions == "held":
            # Drawn again at each step, so that a checkpoint needs nothing more.
            rng = self._stream(_EXPLORE, self._clock.env_steps // self.config.env.n_rows // _HELD_STEPS)
        assert self.envs
        masks = [None] * count if self.envs.masks is None else self.envs.masks[:count]
        return [self.agent.spaces.random_action(rng, mask) for mask in masks]

    def wrapper_statistics(self) -> wrapper_statistics.Statistics:
        return self.envs.statistics() if self.envs else {}

    def save_weights(self, name: str) -> None:
        def write(folder: Path) -> None:
            save_weights(self.agent, folder, self.scalars.changed())
            wrapper_statistics.save(self.wrapper_statistics(), folder)

        self.recorder.folder.write_weights(name, write, self.weight_files)

    def start_from(self, run: RunFolder, weights: str) -> None:
        """Begin with another run's weights, as `init.run` asks."""
        load_run_weights(self.agent, run, weights)
        if self.envs:
            self.envs.start_from(wrapper_statistics.load(run.weights_dir(weights)))

    def take_statistics(self, other: "Member") -> None:
        """Scale observations and rewards as another member does, whose weights this one has been given."""
        own_episodes = {"so_far": self.statistics.state_dict()["so_far"]}
        self.statistics.load_state_dict(other.statistics.state_dict() | own_episodes)
        if self.envs and (of_wrappers := other.wrapper_statistics()):
            self.envs.start_from(of_wrappers)  # which begins new episodes
            self._cut_episodes()

    def step_envs(self, chosen: Arrays) -> None:
        """Step every copy with the `action` that was chosen. The block then waits to be stored."""
        assert self.envs
        steps, spec = self.envs.step(chosen["action"]), self.spec
        if spec.stored or spec.state:
            steps.extras.update({name: chosen[name] for name in spec.stored})
            steps.extras.update(self.acting_state if spec.keeps_state else {})
            self.acting_state = {name: chosen[name] for name in spec.state}
            for values in self.acting_state.values():
                values[steps.ended] = 0
        self.pending = steps

    def store(self, start: int, stop: int) -> None:
        """Hand these copies' rows of the waiting block to the buffer, the statistics and the records."""
        assert self.pending
        first, dataset = self.pending.copies[0], self.config.dataset
        steps = self.pending.part(slice(start - first, stop - first))
        if dataset.reward_scale != 1 or dataset.reward_shift != 0:
            steps = steps._replace(reward=steps.reward * dataset.reward_scale + dataset.reward_shift)
        self.buffer.add(steps)
        self.statistics.add(
            steps if self._hindsight is None else self._hindsight.with_relabelled_goals(steps)
        )
        env, now = self.config.env, self._clock.env_steps + stop - start
        if env.n_envs > _MOST_COPIES_APART:
            self.recorder.pool_episodes(steps.episodes.values())
            if now % (_POOLED_STEPS * env.n_rows) == 0:
                self.recorder.write_pooled_episodes(now)
        else:
            for index, episode in steps.episodes.items():
                self.recorder.episode(episode, now + index + 1 - stop)
        if self.on_episode_end:
            for index, episode in steps.episodes.items():
                self.on_episode_end(episode, now + index + 1 - stop)
        if stop > self.pending.copies[-1]:
            self.pending = None

    def publish_statistics(self) -> None:
        """Copy the running statistics into the agent before an opt.

        On-policy agents keep the old observation statistics until they have learned from the rollout.
        """
        if self.spec.source == "rollout":
            self.statistics.publish_returns()
        else:
            self.statistics.publish_if_stale()

    @contextmanager
    def lending_env(self) -> Iterator[None]:
        """Let an evaluation use an exclusive instance, which ends the training episode in progress."""
        if not (self.envs and self.config.env.exclusive):
            yield
            return
        with self.envs.lent():
            yield
        self._cut_episodes()

    def rates(self) -> dict[str, float]:
        return self.optimizers.rates(self.agent)

    def stop(self) -> None:
        """End this member once the current update has, with an evaluation. The rest of its pack goes on."""
        self.stop_requested = True

    def fail(self, error: BaseException) -> None:
        """Stop this member where it is. Its last good weights and checkpoints stay as they are."""
        where = f"at opt {self._clock.opt_steps}, env step {self._clock.env_steps}"
        facts = self.recorder.facts
        if known := machine_cause(error) or (isinstance(error, NonFiniteError | InputError) and str(error)):
            facts["error"] = redact(f"{known.rstrip('.')} ({where})")
        else:
            cause = (str(error).strip().splitlines() or [""])[0]
            facts["error"] = redact(f"{type(error).__name__}: {cause} ({where})")
            facts["traceback"] = redact("".join(traceback.format_exception(error)))
            log.error(facts["traceback"].rstrip())
        facts["diverged"] = isinstance(error, NonFiniteError)
        log.error(f"{self.recorder.folder.path} failed: {facts['error']}")
        self.leave_pack("failed")

    def leave_pack(self, status: Status) -> None:
        """Leave the pack. This member's counters stay where they are while the others go on."""
        self.status, self._final_summary = status, self.recorder.summary(status)
        self.on_leaving(self)
        try:
            self.recorder.folder.write_summary(self._final_summary)
        except OSError as error:
            if status != "failed":
                raise
            log.warning(f"Its summary.json could not be updated: {error}")

    def restore_as_ended(self, summary: State) -> None:
        """Mark this member as already ended when its pack resumes. `summary` is the one that it left."""
        if summary.get("stopped_early"):
            self.status = "pruned" if summary["status"] == "pruned" else "stopped"
            self._final_summary = summary
        else:
            self.status, self._final_summary = "failed", summary | {"status": "failed"}
        self.on_leaving(self)

    def summary(self, run_status: str) -> State:
        return self.recorder.summary(run_status) if self.status == "running" else self._final_summary

    def state_dict(self) -> State:
        with_buffer = self.config.checkpoint.buffer
        return {
            "explore_rng": self.explore_rng.bit_generator.state,
            "update_rng": self.update_rng.bit_generator.state,
            "with_buffer": with_buffer or self.spec.source == "rollout",
            "replay": self.buffer.state_dict(contents=with_buffer),
            "envs": conceal(self.envs.state_dict(), self.config.secret_variables) if self.envs else None,
            "pending": self.pending and self.pending.state_dict(),
            "acting_state": self.acting_state,
            "optimizers": self.optimizers.state_dict(),
            "statistics": self.statistics.state_dict(),
        }

    def load_state_dict(self, state: State) -> list[str]:
        """Restore the member. Returns the reasons, if any, why it will not go on exactly."""
        self.explore_rng.bit_generator.state = state["explore_rng"]
        self.update_rng.bit_generator.state = state["update_rng"]
        self.buffer.load_state_dict(state["replay"])
        self.pending = state["pending"] and Steps.from_state_dict(copy.deepcopy(state["pending"]))
        self.acting_state |= {name: np.array(v) for name, v in state["acting_state"].items()}
        self.optimizers.load_state_dict(state["optimizers"])
        self.statistics.load_state_dict(state["statistics"])
        reasons = []
        if self.envs and not state["with_buffer"]:
            reasons.append("the checkpoint was saved without its buffer, so it warms up again")
            trainer, now = self.config.trainer, self._clock.env_steps
            full = min(now + trainer.warmup_period, trainer.max_env_steps or math.inf)
            self._clock.refill_until = max(int(full), now + 1)
        if self.envs and not self.envs.load_state_dict(
            unconceal(state["envs"], self.config.secret_variables)
        ):
            reasons.append(self.envs.why_not_resumed)
            self._cut_episodes()
        return reasons

    def close(self) -> None:
        if self.envs:
            self.envs.close()

    def _cut_episodes(self) -> None:
        self.buffer.end_episodes()
        self.statistics.end_episodes()
        if self.pending:
            self.pending = self.pending._replace(truncated=np.ones_like(self.pending.truncated))
        self.acting_state = {name: np.zeros_like(values) for name, values in self.acting_state.items()}
