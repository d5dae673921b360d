"""Hindsight experience replay (Andrychowicz et al. 2017), with goals from a row's own future."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from border_hydra.buffers.goal_table import DatasetGoals, GoalTable
from border_hydra.buffers.replay import Replay
from border_hydra.buffers.spec import Arrays
from border_hydra.buffers.tables import RowStore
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
        self._dataset_goals: DatasetGoals | None = None
        self._table = GoalTable(replay.capacity, goal_space(spaces.observation, None), n_envs)
        self._endings = _SeenEndings()
        self.set_discount = replay.set_discount
        self._columns = next(leaf.columns for leaf in spaces.leaves if leaf.path == (DESIRED,))
        goal = gym.spaces.Dict({DESIRED: spaces.observation[DESIRED]})  # type: ignore[index]
        self._goal = Spaces(goal, spaces.action)

    def __len__(self) -> int:
        return len(self._replay)

    def relabel_dataset(self, goals: DatasetGoals) -> None:
        """Take the goals of the replay's dataset, which can be known only once an environment is open."""
        self._dataset_goals = goals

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
        first = self._replay.dataset_rows
        if self._dataset_goals is None:
            self._relabel(self._replay.tables[-1], self._table, rows, last_rows, chances, places, out)
            return
        for store, own, offset in zip(
            self._replay.tables, (rows < first, rows >= first), (0, first), strict=True
        ):
            table = self._table if offset else self._dataset_goals
            part = {name: array[own] for name, array in out.items()}
            self._relabel(
                store, table, rows[own] - offset, last_rows[own] - offset, chances[own], places[own], part
            )
            for name, array in part.items():
                out[name][own] = array

    def _relabel(
        self,
        store: RowStore,
        table: GoalTable | DatasetGoals,
        rows: np.ndarray,
        last_rows: np.ndarray,
        chances: np.ndarray,
        places: np.ndarray,
        out: Arrays,
    ) -> None:
        """Read the observations of one table's rows, and give some a goal from that place in their future."""
        (chosen,) = np.nonzero(chances < self._share)
        if not len(chosen):
            store.read_obs(rows, last_rows, out)
            return
        left = table.steps_after(own := rows[chosen])
        goals = table.achieved[table.later(own, (places[chosen] * (left + 1)).astype(np.intp))]
        last_rows[chosen] = last = self._write_returns(table, own, left, goals, chosen, out)
        if "next_mask" in out:
            out["next_mask"][chosen] = store.kept["next_mask"][last]
        store.read_obs(rows, last_rows, out)
        encoded = self._goal.encode_obs_batch({DESIRED: goals})
        out["obs"][chosen, self._columns] = out["next_obs"][chosen, self._columns] = encoded

    def _write_returns(
        self,
        table: GoalTable | DatasetGoals,
        rows: np.ndarray,
        left: np.ndarray,
        goals: np.ndarray,
        chosen: np.ndarray,
        out: Arrays,
    ) -> np.ndarray:
        """Sum each row's n steps under its new goal, which may end them early. Returns the last rows."""
        reward, terminal = np.zeros(len(rows)), np.zeros(len(rows), bool)
        last, steps, going = rows.copy(), np.zeros(len(rows)), np.arange(len(rows))
        for k, discount in enumerate(np.concatenate([[1.0], self._replay.discounts])):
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
