"""Playing a policy's evaluation episodes in a batched environment or a team."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from border_hydra.config.run import BatchedConfig, EnvConfig, EvaluationConfig
from border_hydra.envs.batched.probe import make_simulator
from border_hydra.envs.batched.simulator import Simulator
from border_hydra.envs.discounting import DiscountedEpisodes
from border_hydra.envs.evaluate import (
    SAMPLING_SEEDS,
    VIDEO_EPISODES,
    VIDEO_STEPS,
    WIDEST_BATCH,
    Evaluator,
    Player,
)
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.video import check_recordable, recording
from border_hydra.envs.wrapper_statistics import Statistics
from border_hydra.errors import InputError


def make_evaluator(
    env: EnvConfig, evaluation: EvaluationConfig, spaces: Spaces
) -> "Evaluator | BatchedEvaluator":
    if isinstance(env, BatchedConfig):
        return BatchedEvaluator(env, evaluation, spaces)
    return Evaluator(env, evaluation, spaces)


class BatchedEvaluator:
    """Has the methods of `Evaluator`. Each round resets all copies, and counts the first episode of each.

    Counting the first episodes to end would favour short ones. The simulator is built anew each time, so
    that what it carries across resets cannot make a score depend on earlier evaluations.
    """

    def __init__(self, env: BatchedConfig, evaluation: EvaluationConfig, spaces: Spaces) -> None:
        self._env, self._evaluation, self._spaces = env, evaluation, spaces
        self.statistics: Statistics = {}
        self.distinct = 0  # how many of the latest episodes differed in their start, return or length
        self.gamma: float | None = None
        self.discounted: list[DiscountedEpisodes] = []
        self._seen: set[object] = set()

    def open(self) -> None:
        """Refuse a video that cannot be made. A run calls this at its start, so that it fails early."""
        if self._evaluation.video:
            self._camera().close()

    def run(
        self, player: Player, video: Path | None = None, deterministic: bool = True
    ) -> list[dict[str, float]]:
        """Play the episodes, and return a summary of each."""
        total, widest = self._evaluation.episodes, max(self._env.n_envs, WIDEST_BATCH)
        self._seen, self.discounted, episodes = set(), [], []
        with closing(self._build(min(total, widest))) as simulator:
            for first in range(0, total, simulator.n_copies):
                count = min(simulator.n_copies, total - first)
                episodes += self._play(player, simulator, first, count, deterministic)
        self.distinct = len(self._seen)
        if video is not None:
            with closing(self._camera()) as camera, recording(camera, video) as append_frame:
                for number in range(min(total, VIDEO_EPISODES)):
                    self._play(player, camera, number, 1, deterministic, append_frame)
        return episodes

    def close(self) -> None:
        """Do nothing, since no simulator outlives an evaluation."""

    def _build(self, n_copies: int, render: bool = False) -> Simulator:
        return make_simulator(self._env, self._spaces, np.random.default_rng(0), n_copies, render=render)

    def _camera(self) -> Simulator:
        if self._env.exclusive:
            raise InputError(f"A video needs a second instance of {self._env.id}. Leave the video out.")
        with ExitStack() as stack:
            camera = stack.enter_context(closing(self._build(1, render=True)))
            camera.reset(self._evaluation.seed)
            check_recordable(camera, self._env.id)
            stack.pop_all()
        return camera

    def _play(
        self,
        player: Player,
        simulator: Simulator,
        first: int,
        count: int,
        deterministic: bool,
        watch: Callable[[], None] | None = None,
    ) -> list[dict[str, float]]:
        """Play an episode in each of the first `count` copies. `watch` is called before every step."""
        seed, limit = self._evaluation.seed + first, self._evaluation.max_episode_steps
        simulator.reset(seed)
        player.reset(None if deterministic else seed + SAMPLING_SEEDS)
        rng, starts = np.random.default_rng([seed, 1]), np.split(simulator.obs, simulator.n_copies)
        rows_each = len(starts[0])
        finished: dict[int, dict[str, float]] = {}
        rows, followed = np.arange(count * rows_each), None
        if self.gamma is not None and not watch:
            self.discounted.append(followed := DiscountedEpisodes(simulator.obs[rows], self.gamma))
        for _ in range(min(limit, VIDEO_STEPS) if watch else limit):
            if watch:
                watch()
            masks = simulator.masks
            actions = np.array(player.act(simulator.obs, deterministic, masks=masks))
            for row in np.flatnonzero(rng.random(len(actions)) < self._evaluation.epsilon).tolist():
                valid = self._spaces.within_data(None if masks is None else masks[row])
                actions[row] = self._spaces.random_action(rng, valid)
            steps = simulator.step(actions)
            if followed:
                outcome = steps.reward, steps.next_obs, steps.terminated, steps.truncated
                followed.add(rows, *(column[rows] for column in outcome))
            for row, episode in steps.episodes.items():
                if (copy := row // rows_each) < count:
                    finished.setdefault(copy, episode)
            if len(finished) == count:
                break
            if steps.ended.any():  # a team's agent may come back, with a new memory
                player.reset(rows=steps.ended)
        episodes = [finished.get(copy) or simulator.summary(copy) for copy in range(count)]
        self._seen.update(
            (starts[i].tobytes(), each["return"], each["length"]) for i, each in enumerate(episodes)
        )
        return episodes
