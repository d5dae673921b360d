"""Stepping copies of a PettingZoo `ParallelEnv`, whose agents share one policy. Each agent is a row."""

import math
import statistics
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from itertools import chain
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs.batched import build, conventions, masks
from border_hydra.envs.batched.simulator import Simulator
from border_hydra.envs.calls import BEFORE_RESET, Call, CallLog, Schedule, make_again
from border_hydra.envs.copies.batch import LARGEST_REWARD, as_reward
from border_hydra.envs.copies.copies import SEEDS
from border_hydra.envs.copies.generators import OwnGenerators
from border_hydra.envs.copies.instance import success_in
from border_hydra.envs.info_numbers import as_number, declared_numbers, named_sums
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import all_finite
from border_hydra.envs.spaces.observations import MASK_KEY
from border_hydra.envs.steps import Steps
from border_hydra.errors import InputError, NonFiniteError

OBSERVATION, STATE = "observation", "state"  # the keys of a row, where critics see the team's `state()`


class _Outcome(NamedTuple):
    """One step of one team, with a row for each agent. See `Steps` for the fields."""

    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    numbers: np.ndarray  # a column for each field of `Spaces.info`
    next_mask: np.ndarray | None


class _Team:
    """One `ParallelEnv`. An episode is saved as its seed and its actions, and replayed."""

    def __init__(self, env: Any, config: EnvConfig, spaces: Spaces, generators: OwnGenerators) -> None:
        self.env, self._config, self._spaces, self._generators = env, config, spaces, generators
        self._rows = {agent: row for row, agent in enumerate(env.possible_agents)}

    def reset(self, seed: int) -> None:
        self._generators.seed(seed)
        with self._generators:
            observations, infos = self.env.reset(seed=seed)
        self.seed, self.checksum = seed, 0
        self.actions: list[np.ndarray] = []
        self._returns: dict[Any, float] = {}
        self._sums = np.zeros(len(self._spaces.info))  # over all agents
        self._infos: dict[Any, Mapping[str, Any]] = {}  # each agent's latest
        self._succeeded: dict[Any, float] = {}
        self.obs = np.zeros((len(self._rows), *self._spaces.obs_shape), self._spaces.obs_dtype)
        self.masks = np.ones((len(self._rows), self._spaces.action_dim), bool) if self._spaces.masks else None
        self._acting = list(self.env.agents)
        self._observe(observations, infos)

    @property
    def over(self) -> bool:
        return not self._acting

    def step(self, actions: np.ndarray) -> _Outcome:
        self.actions.append(actions)
        acted, rows = self._acting, [self._rows[agent] for agent in self._acting]
        decoded = dict(zip(acted, self._spaces.actions.decode_each(actions[rows]), strict=True))
        with self._generators:
            observations, rewards, terminations, truncations, infos = self.env.step(decoded)
        paid = {agent: as_reward(each, self._config) for agent, each in rewards.items()}
        for agent, amount in (dict.fromkeys(acted, 0.0) | paid).items():
            if not abs(amount) <= LARGEST_REWARD:
                raise self._non_finite(f"the reward {amount}", agent)
            self._returns[agent] = self._returns.get(agent, 0.0) + amount
        ended = {agent for agent in acted if terminations.get(agent) or truncations.get(agent)}
        at_limit = len(self.actions) >= (self._config.max_episode_steps or math.inf)
        staying = [agent for agent in self.env.agents if agent not in ended]
        self._acting = [] if at_limit else staying
        self._observe(observations, infos)

        count = len(self._rows)
        reward, valid = np.zeros(count), np.zeros(count, bool)
        terminated, truncated = np.ones(count, bool), np.zeros(count, bool)
        for agent, row in zip(acted, rows, strict=True):
            reward[row], valid[row] = paid.get(agent, 0.0), True
            truncated[row] = agent in observations and (
                truncations.get(agent) or (at_limit and agent in staying)
            )
            terminated[row] = terminations.get(agent) or not (truncated[row] or agent in self._acting)
        self.checksum = crc32(reward.tobytes(), self.checksum)
        numbers = np.zeros((count, len(self._sums)))
        if keys := self._spaces.info:
            numbers[rows] = [declared_numbers(infos.get(agent), keys, self._config.id) for agent in acted]
            self._sums += numbers.sum(axis=0)
        return _Outcome(self.obs, reward, terminated, truncated, valid, numbers, self.masks)

    def call(self, call: Call) -> Any:
        with self._generators:
            return call.on(conventions.layers(self.env), self._config.id)

    def replay(self, state: dict[str, Any], calls: Schedule) -> bool:
        """Replay a saved episode with the calls that it had, and return whether it went as before."""
        left = dict(calls)
        repeated = make_again(left.pop(BEFORE_RESET, ()), self.call)
        self.reset(state["seed"])
        for step, actions in enumerate(np.array(state["actions"])):
            repeated &= make_again(left.pop(step, ()), self.call)
            self.step(actions)
            if self.over:
                break
        repeated &= make_again(chain(*left.values()), self.call)
        return repeated and not self.over and self.checksum == state["checksum"]

    def summary(self) -> dict[str, float]:
        """Describe the episode so far. Each figure is the mean over the agents that have it."""
        infos = self._infos.values()
        figures: dict[str, Any] = {
            key: [as_number(info.get(key)) for info in infos] for key in self._config.info_keys
        }
        figures |= {"is_success": map(success_in, infos), "success_once": self._succeeded.values()}
        figures |= {"return": self._returns.values(), "length": [len(self.actions)]}
        given = {name: [each for each in values if each is not None] for name, values in figures.items()}
        means = {name: statistics.fmean(values) for name, values in given.items() if values}
        return means | named_sums(self._spaces.info, self._sums / max(len(self._returns), 1))

    def _observe(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        """Replace the rows of the agents that were given an observation."""
        if missing := [
            agent for agent in self._acting if agent not in observations or agent not in self._rows
        ]:
            raise InputError(
                f"{self._config.id}: {missing[0]} is among the agents, so it must be among the "
                "possible_agents and have an observation."
            )
        agents = [agent for agent in self._rows if agent in observations]
        for agent in agents:
            self._infos[agent] = infos.get(agent) or {}
            if self.actions and (success := success_in(self._infos[agent])) is not None:
                self._succeeded[agent] = max(success, self._succeeded.get(agent, 0.0))
        if not agents:
            return
        rows = [self._rows[agent] for agent in agents]
        encoded = self._spaces.encode_each(self._with_state([observations[agent] for agent in agents]))
        if not all_finite(encoded):
            row, index = np.argwhere(~np.isfinite(encoded))[0]
            raise self._non_finite(f"an observation with {encoded[row, index]} at index {index}", agents[row])
        self.obs = self.obs.copy()
        self.obs[rows], self.checksum = encoded, crc32(encoded.tobytes(), self.checksum)
        if self.masks is not None:
            given = {MASK_KEY: [self._infos[agent].get(MASK_KEY) for agent in agents]}
            over = np.array([agent not in self._acting for agent in agents])
            self.masks = self.masks.copy()
            self.masks[rows] = masks.checked(
                self._spaces, masks.given_masks(self._spaces, encoded, given, None), over
            )

    def _with_state(self, observations: list[Any]) -> list[Any]:
        if self._spaces.policy_key is None:
            return observations
        # Once every agent has terminated, a team need not have a state, and no value is taken of it.
        with suppress(Exception) if self.over else nullcontext(), self._generators:
            self._state = np.ravel(self.env.state()).astype(np.float32)
        return [{OBSERVATION: each, STATE: self._state} for each in observations]

    def _non_finite(self, what: str, agent: Any) -> NonFiniteError:
        return NonFiniteError(
            f"{self._config.id} returned {what} to {agent} at step {len(self.actions)} of the episode with "
            f"seed {self.seed}."
        )


class Teams(Simulator):
    """Steps several teams as one block. The row of an agent that is not there is not valid."""

    _not_restored = "a team did not repeat its episode, so new ones begin"

    def __init__(
        self,
        config: EnvConfig,
        spaces: Spaces,
        rng: np.random.Generator,
        n_copies: int,
        training: bool = False,
        render: bool = False,
    ) -> None:
        super().__init__(config, spaces, rng)
        self._teams: list[_Team] = []
        try:
            for own in rng.spawn(1 if config.exclusive else n_copies):
                with (generators := OwnGenerators(int(own.integers(SEEDS)))):
                    env = self._stack.enter_context(build.opened(config, 1, render))
                self._teams.append(_Team(env, config, spaces, generators))
        except BaseException:
            self.close()
            raise
        self.n_copies, self._size = len(self._teams), len(env.possible_agents)
        self.metadata = getattr(env, "metadata", {})
        self.calls = CallLog(self.n_copies)

    def reset(self, seed: int) -> None:
        for copy, team in enumerate(self._teams):
            team.reset(seed + copy)
        self.calls.note_reset(range(self.n_copies))
        self._gather()

    def step(self, actions: np.ndarray) -> Steps:
        actions = np.asarray(actions, self._spaces.actions.dtype)
        outcomes = [
            team.step(own) for team, own in zip(self._teams, np.split(actions, self.n_copies), strict=True)
        ]
        next_obs, reward, terminated, truncated, valid, numbers = map(
            np.concatenate, list(zip(*outcomes, strict=True))[:6]
        )
        self.calls.steps += 1
        extras = dict(zip(self._spaces.info, numbers.T.copy(), strict=True))
        if self.masks is not None:
            extras |= {"mask": self.masks, "next_mask": np.concatenate([each[6] for each in outcomes])}
        episodes = {}
        for copy, team in enumerate(self._teams):
            if team.over:
                episodes[(copy + 1) * self._size - 1] = team.summary()
                team.reset(int(self._rng.integers(SEEDS)))
                self.calls.note_reset([copy])
        obs, rows = self.obs, range(len(actions))
        self._gather()
        some = None if valid.all() else valid
        return Steps(rows, obs, actions, reward, next_obs, terminated, truncated, extras, episodes, [], some)

    def _call(self, call: Call) -> list[Any]:
        return [team.call(call) for team in self._teams]

    def summary(self, copy: int) -> dict[str, float]:
        return self._teams[copy].summary()

    def render(self) -> Any:
        return self._teams[0].env.render()

    def _gather(self) -> None:
        self.obs = np.concatenate([team.obs for team in self._teams])
        if self._spaces.masks:
            self.masks = np.concatenate([np.asarray(team.masks) for team in self._teams])

    def _capture(self) -> Any:
        return [
            {"seed": team.seed, "actions": np.array(team.actions), "checksum": team.checksum}
            for team in self._teams
        ]

    def _restore(self, state: Any) -> bool:
        calls = self.calls.schedules([len(own["actions"]) for own in state])
        repeated = [team.replay(state[copy], calls[copy]) for copy, team in enumerate(self._teams)]
        self._gather()
        return all(repeated)
