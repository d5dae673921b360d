"""Playing a policy's evaluation episodes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from border_hydra.config.run import EnvConfig, EvaluationConfig
from border_hydra.envs.copies.runner import Runner
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.video import check_recordable, recording
from border_hydra.envs.wrapper_statistics import Statistics
from border_hydra.errors import InputError

WIDEST_BATCH = 16  # environments alive at once
_SAMPLING_SEEDS = 2**32  # added to a reset's seed, so that the actions' noise is another stream
VIDEO_EPISODES = 3
VIDEO_STEPS = 3_000  # of each episode


class Player(Protocol):
    """A policy that plays several episodes side by side, one in each row."""

    def reset(self, seed: int | None = None) -> None: ...

    def act(
        self, encoded: np.ndarray, deterministic: bool = True, *, masks: np.ndarray | None = None
    ) -> np.ndarray: ...

    def keep(self, rows: list[int]) -> None:
        """The episodes of the other rows have ended."""


class Evaluator:
    """Episode i starts from `evaluation.seed + i`, so the same policy always gets the same result."""

    def __init__(self, env: EnvConfig, evaluation: EvaluationConfig, spaces: Spaces) -> None:
        self._env, self._evaluation, self._spaces = env, evaluation, spaces
        self._runners: list[Runner] = []
        self._width = 1 if env.exclusive else WIDEST_BATCH
        self._camera: Runner | None = None
        self.statistics: Statistics = {}  # for a `NormalizeObservation` among the wrappers
        self.distinct = 0  # how many of the latest episodes differed from each other
        self._checksums: set[int] = set()
        self._as_built: dict[Runner, list[Any]] = {}
        if evaluation.video and evaluation.episodes:
            self._open_camera()  # so that a video that cannot be made is refused before training

    def open(self) -> None:
        """Build the environments. A run does so at its start, to learn in time if they cannot be."""
        while len(self._runners) < min(self._evaluation.episodes, self._width):
            self._runners.append(self._build(self._evaluation.max_episode_steps, len(self._runners)))

    def run(
        self, player: Player, video: Path | None = None, deterministic: bool = True
    ) -> list[dict[str, float]]:
        """One summary per episode.

        `evaluation.epsilon` is applied here. A video plays the first episodes again, so it changes no score.
        """
        total = self._evaluation.episodes
        camera = self._open_camera() if video is not None and total else None
        width = self._width
        if self._env.exclusive:  # built anew, as training has changed the layers that they share
            stale, self._runners = self._runners, []
            self.open()
            for runner in stale:
                del self._as_built[runner]
                runner.close()
        self.open()
        if total and not self.statistics and self._runners[0].statistics():
            raise InputError(
                "These weights come without the statistics of NormalizeObservation, so no score would be "
                "theirs. Remove it from env.wrappers, as the agent scales observations itself, or set "
                "evaluation.episodes=0."
            )
        self._checksums = set()
        episodes = []
        for first in range(0, total, width):
            episodes += self._play(player, self._runners[: total - first], first, deterministic)
        self.distinct = len(self._checksums)
        if camera is not None and video is not None:
            with recording(camera.env, video) as append_frame:
                for number in range(min(total, VIDEO_EPISODES)):
                    self._play(player, [camera], number, deterministic, append_frame)
        return episodes

    def close(self) -> None:
        for runner in self._as_built:
            runner.close()
        self._runners, self._camera, self._as_built = [], None, {}

    def _build(self, step_limit: int, place: int = 0, render: bool = False) -> Runner:
        seed = self._evaluation.seed + place
        runner = Runner(
            self._env, self._spaces, training=False, render=render, step_limit=step_limit, seed=seed
        )
        self._as_built[runner] = runner.wrappers.capture()
        return runner

    def _open_camera(self) -> Runner:
        if self._camera is None:
            camera = self._build(min(self._evaluation.max_episode_steps, VIDEO_STEPS), render=True)
            camera.reset(self._evaluation.seed)
            check_recordable(camera.env, self._env.id)
            self._camera = camera
        return self._camera

    def _play(
        self,
        player: Player,
        runners: Sequence[Runner],
        first: int,
        deterministic: bool,
        watch: Callable[[], None] = lambda: None,
    ) -> list[dict[str, float]]:
        epsilon = self._evaluation.epsilon
        seeds = [self._evaluation.seed + first + offset for offset in range(len(runners))]
        rngs = [np.random.default_rng([seed, 1]) for seed in seeds]  # another stream than the reset's
        playing, finished = {}, {}
        for index, runner in enumerate(runners):
            runner.wrappers.restore(self._as_built[runner])
            runner.use_statistics(self.statistics, frozen=True)
            playing[index] = runner.reset(seeds[index])
        player.reset(None if deterministic else seeds[0] + _SAMPLING_SEEDS)
        watch()
        while playing:
            indices, obs = list(playing), np.stack(list(playing.values()))
            masks = {"masks": np.array([runners[i].mask() for i in indices])} if self._spaces.masks else {}
            actions = np.asarray(player.act(obs, deterministic, **masks))
            for index, action in zip(indices, actions, strict=True):
                if epsilon and rngs[index].random() < epsilon:
                    valid = self._spaces.within_data(runners[index].mask())
                    action = self._spaces.random_action(rngs[index], valid)
                step = runners[index].step(action)
                playing[index] = step.next_obs
                if step.episode is not None:
                    finished[index] = step.episode
                    self._checksums.add(runners[index].checksum)
                    del playing[index]
            if len(playing) < len(indices):
                player.keep([row for row, index in enumerate(indices) if index in playing])
            watch()
        return [finished[index] for index in range(len(runners))]
