"""One run of a pack, owning everything of its own that changes."""

import copy
import dataclasses
import traceback
from collections import deque

import numpy as np

from border_hydra.agents.build import build_agent
from border_hydra.config.run import RunConfig
from border_hydra.data.replay import make_replay
from border_hydra.envs.pool import EnvPool, Transition
from border_hydra.errors import InputError, NonFiniteError
from border_hydra.runs.console import log
from border_hydra.runs.state_file import State
from border_hydra.training.clock import Clock
from border_hydra.training.recorder import Recorder
from border_hydra.training.task import Task

_INIT, _ENV, _EXPLORE, _UPDATE, _REPLAY = range(5)  # each use of randomness has a stream of its own
_HELD_STEPS = 32


class Member:
    recorder: Recorder  # set once the folder is ours to write

    def __init__(self, index: int, config: RunConfig, task: Task, clock: Clock) -> None:
        self.index = index
        self.config = config
        self.failed = False
        self._clock = clock
        self.explore_rng, self.update_rng = self._stream(_EXPLORE), self._stream(_UPDATE)
        self.agent = build_agent(config, task.spaces, int(self._stream(_INIT).integers(2**63)))
        self.replay = make_replay(
            config.buffer,
            task.spaces,
            rng=self._stream(_REPLAY, config.buffer.seed),
            gamma=config.agent.discount,
            n_envs=config.env.n_envs,
            dataset=task.dataset.train if task.dataset else None,
            online=config.online,
        )
        self.envs = EnvPool(config.env, task.spaces, self._stream(_ENV)) if config.online else None
        # Copies step together, but their transitions count one by one, so intervals keep their meaning.
        self.pending: deque[Transition] = deque()

    def _stream(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=key))

    def warmup_actions(self, count: int) -> list[np.ndarray]:
        """Random actions for the first `count` copies of the environment."""
        rng = self.explore_rng
        if self.config.trainer.warmup_actions == "held":
            # Drawn again at each step, so that a checkpoint needs nothing more.
            rng = self._stream(_EXPLORE, self._clock.env_steps // self.config.env.n_envs // _HELD_STEPS)
        return [self.agent.spaces.random_action(rng) for _ in range(count)]

    def store_next_transition(self) -> None:
        transition = self.pending.popleft()
        dataset = self.config.dataset
        if dataset.reward_scale != 1 or dataset.reward_shift != 0:
            reward = transition.reward * dataset.reward_scale + dataset.reward_shift
            transition = transition._replace(reward=reward)
        self.replay.add(transition)
        if transition.episode is not None:
            self.recorder.episode(transition.episode)

    def fail(self, error: Exception) -> None:
        """Stop this member where it is. Its last good weights and checkpoints stay as they are."""
        self.failed = True
        where = f"at opt {self._clock.opt_steps}, env step {self._clock.env_steps}"
        facts = self.recorder.facts
        if isinstance(error, NonFiniteError):
            facts["error"] = f"{str(error).rstrip('.')} ({where})"
        else:
            cause = (str(error).strip().splitlines() or [""])[0]
            facts["error"] = f"{type(error).__name__}: {cause} ({where})"
            facts["traceback"] = "".join(traceback.format_exception(error))
            log.error(facts["traceback"].rstrip())
        log.error(f"{self.recorder.folder.path} failed: {facts['error']}")
        try:
            self.recorder.write_summary("failed")
        except OSError as second:
            log.warning(f"Its summary.json could not be updated: {second}")
        self._final_summary = self.recorder.summary("failed")

    def summary(self, status: str) -> State:
        """A failed member's counters stay where it failed while the pack goes on."""
        return self._final_summary if self.failed else self.recorder.summary(status)

    def stay_failed(self, summary: State) -> None:
        self.failed = True
        self._final_summary = summary

    def state_dict(self) -> State:
        with_buffer = self.config.checkpoint.buffer
        return {
            "explore_rng": self.explore_rng.bit_generator.state,
            "update_rng": self.update_rng.bit_generator.state,
            "with_buffer": with_buffer,
            "replay": self.replay.state_dict(contents=with_buffer),
            "envs": self.envs.state_dict() if self.envs else None,
            "pending": [transition._asdict() for transition in self.pending],
        }

    def load_state_dict(self, state: State) -> list[str]:
        """Returns the reasons, if any, why the run will not go on exactly as it would have."""
        self.explore_rng.bit_generator.state = state["explore_rng"]
        self.update_rng.bit_generator.state = state["update_rng"]
        self.replay.load_state_dict(state["replay"])
        self.pending = deque(Transition(**copy.deepcopy(fields)) for fields in state["pending"])
        reasons = []
        if self.envs and not state["with_buffer"]:
            reasons.append("the checkpoint was saved without its buffer")
        if self.envs and not self.envs.load_state_dict(state["envs"]):
            reasons.append("the environment did not repeat its episode, so a new one begins")
            self.replay.end_episodes()
            self.pending = deque(transition._replace(truncated=True) for transition in self.pending)
        return reasons

    def close(self) -> None:
        if self.envs:
            self.envs.close()


def check_packable(members: list[Member]) -> None:
    """A pack runs the first member's code on each one's tensors, so a plain float would be the first's."""
    first = members[0]
    if first.config.agent_target is None:
        return
    for member in members[1:]:
        pairs = zip(first.agent.buffers(), member.agent.buffers(), strict=True)
        if not all(ours.equal(theirs) for ours, theirs in pairs):
            continue
        for field in dataclasses.fields(first.config.agent):
            value = getattr(member.config.agent, field.name)
            if isinstance(value, float) and value != getattr(first.config.agent, field.name):
                raise InputError(
                    f"agent.{field.name} differs within a pack, but {first.config.agent_target} keeps it "
                    "in no buffer. Register it with self.scalar, or sweep it without hydra/launcher=packed."
                )
