"""Hindsight experience replay (Andrychowicz et al. 2017), with goals from a row's own future."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from border_hydra.buffers.goal_table import GoalTable
from border_hydra.buffers.replay import Replay
from border_hydra.buffers.spec import Arrays
from border_hydra.envs.goals import DESIRED, GoalQuery, GoalRewards, GoalStep, goal_space
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.steps import Steps


class _SeenEndings:
    """Learns from real steps which rewards end an episode, where `compute_terminated` does not say."""

    def __init__(self, lowest_ending: float = math.inf, highest_going_on: float = -math.inf) -> None:
        self._lowest_ending, self._highest_going_on = lowest_ending, highest_going_on

    def add(self, step: GoalStep, terminated: bool) -> None:
        if not terminated:
            self._highest_going_on = max(self._highest_going_on, step.reward)
        elif step.success and not step.ended:
            self._lowest_ending = min(self._lowest_ending, step.reward)

    def ends(self, rewards: np.ndarray) -> np.ndarray | bool:
        # Otherwise a success has gone on, and the one that ended did so for another reason.
        return self._lowest_ending > self._highest_going_on and rewards >= self._lowest_ending

    def state(self) -> np.ndarray:
        return np.array([self._lowest_ending, self._highest_going_on])


class Hindsight:
    """Samples as `replay` does, and gives a `share` of the rows a goal that they went on to achieve."""

    def __init__(
        self,
        replay: Replay,
        share: float,
        spaces: Spaces,
        n_envs: int,
        reward_scale: float,
        goal_rewards: Callable[[GoalQuery], GoalRewards],
    ) -> None:
        """`reward_scale` is what the rewards that are added have been multiplied by."""
        self._replay, self._share, self._scale = replay, share, reward_scale
        self._goal_rewards = goal_rewards
        self.prioritized = replay.prioritized
        (self._ring,) = replay.tables
        self._table = GoalTable(replay.capacity, goal_space(spaces.observation, None), n_envs)
        self._endings = _SeenEndings()
        self._discounts = np.concatenate([[1.0], replay.discounts])
        self._columns = next(leaf.columns for leaf in spaces.leaves if leaf.path == (DESIRED,))
        goal = gym.spaces.Dict({DESIRED: spaces.observation[DESIRED]})  # type: ignore[index]
        self._goal = Spaces(goal, spaces.action)

    def __len__(self) -> int:
        return len(self._replay)

    def add(self, steps: Steps) -> None:
        self._replay.add(steps)
        rows = zip(
            steps.goals, steps.reward.tolist(), steps.terminated.tolist(), steps.ended.tolist(), strict=True
        )
        for copy, (goal, reward, terminated, ended) in zip(steps.copies, rows, strict=True):
            self._endings.add(goal, terminated)
            rest, fatal = reward - self._scale * goal.reward, terminated and not goal.ended
            self._table.add(copy, goal, rest, fatal, last=ended)

    def with_relabelled_goals(self, steps: Steps) -> Steps:
        """Return the steps that were just added, with as many goals replaced as in a batch.

        The running statistics need that. A task's own goals may never vary in some entry, and the scaling
        would then hide that entry of a relabelled goal.
        """
        obs, first = steps.obs.copy(), self._replay.collected - len(steps.copies)
        for row, goal in enumerate(steps.goals):
            if int((first + row + 1) * self._share) != int((first + row) * self._share):
                obs[row, self._columns] = self._goal.encode_obs({DESIRED: goal.achieved})
        return steps._replace(obs=obs)

    def end_episodes(self) -> None:
        self._replay.end_episodes()
        self._table.end_episodes()

    def sample_into(self, out: Arrays, opt_steps: int) -> None:
        rows, last_rows = np.empty((2, len(out["reward"])), np.intp)
        self._replay.sample_into(out | {"row": rows, "last_row": last_rows}, opt_steps)
        chances, places = self._replay.rng.random((2, len(rows)))
        (chosen,) = np.nonzero(chances < self._share)
        if not len(chosen):
            self._ring.read_obs(rows, last_rows, out)
            return
        table, own = self._table, rows[chosen]
        left = table.steps_after(own)
        goals = table.achieved[table.later(own, (places[chosen] * (left + 1)).astype(np.intp))]
        last_rows[chosen] = self._write_returns(own, left, goals, chosen, out)
        self._ring.read_obs(rows, last_rows, out)
        encoded = self._goal.encode_obs_batch({DESIRED: goals})
        out["obs"][chosen, self._columns] = out["next_obs"][chosen, self._columns] = encoded

    def _write_returns(
        self, rows: np.ndarray, left: np.ndarray, goals: np.ndarray, chosen: np.ndarray, out: Arrays
    ) -> np.ndarray:
        """Sum each row's n steps under its new goal, which may end them early. Returns the last rows."""
        table = self._table
        reward, terminal = np.zeros(len(rows)), np.zeros(len(rows), bool)
        last, steps, going = rows.copy(), np.zeros(len(rows)), np.arange(len(rows))
        for k, discount in enumerate(self._discounts):
            if k:
                going = going[~terminal[going] & (left[going] >= k)]  # the rows that have a step k
                if not len(going):
                    break
            last[going] = now = table.later(rows[going], k)
            query = GoalQuery(table.achieved[now], goals[going], table.infos(now))
            rewards, ended = self._goal_rewards(query)
            reward[going] += discount * (self._scale * rewards + table.rest[now])
            terminal[going] = ended | self._endings.ends(rewards) | table.fatal[now]
            steps[going] += 1
        out["reward"][chosen], out["continues"][chosen], out["steps"][chosen] = reward, ~terminal, steps
        if "next_mask" in out:
            out["next_mask"][chosen] = self._ring.kept["next_mask"][last]
        return last

    def update_priorities(self, errors: np.ndarray) -> None:
        self._replay.update_priorities(errors)

    def state_dict(self, contents: bool = True) -> dict[str, Any]:
        goals = {"goals": self._table.state_dict()} if contents else {}
        return self._replay.state_dict(contents) | goals | {"endings": self._endings.state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._replay.load_state_dict(state)
        self._table.load_state_dict(state.get("goals"))
        self._endings = _SeenEndings(*state["endings"].tolist())
