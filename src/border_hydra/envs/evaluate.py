"""Playing a policy's evaluation episodes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from border_hydra.config.run import EnvConfig, EvaluationConfig
from border_hydra.envs import wrapper_statistics
from border_hydra.envs.copies.batch import EnvBatch
from border_hydra.envs.copies.instance import Instance
from border_hydra.envs.discounting import DiscountedEpisodes
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.video import check_recordable, recording
from border_hydra.envs.wrapper_statistics import Statistics
from border_hydra.errors import InputError, NonFiniteError

WIDEST_BATCH = 16  # the most episodes that are played side by side
SAMPLING_SEEDS = 2**32  # added to a reset's seed, so that the actions' noise is another stream
VIDEO_EPISODES = 3
VIDEO_STEPS = 3_000  # of each episode


class Player(Protocol):
    """A policy that plays several episodes side by side, one in each row."""

    def reset(self, seed: int | None = None, *, rows: Any = None) -> None: ...

    def act(
        self, encoded: np.ndarray, deterministic: bool = True, *, masks: np.ndarray | None = None
    ) -> np.ndarray: ...

    def keep(self, rows: list[int]) -> None:
        """Keep the memory of these rows alone, as the other episodes have ended."""


class Evaluator:
    """Plays the episodes. Episode i has the seed `evaluation.seed + i`, so a policy's score repeats."""

    def __init__(self, env: EnvConfig, evaluation: EvaluationConfig, spaces: Spaces) -> None:
        self._env, self._evaluation, self._spaces = env, evaluation, spaces
        self._instances: list[Instance] = []
        self._width = 1 if env.exclusive else WIDEST_BATCH
        self._camera: Instance | None = None
        self.statistics: Statistics = {}  # for a `NormalizeObservation` among the wrappers
        self.distinct = 0  # how many of the latest episodes differed from each other
        self.gamma: float | None = None  # if it is set, `discounted` follows the latest episodes
        self.discounted: list[DiscountedEpisodes] = []
        self._checksums: set[int] = set()
        self._as_built: dict[Instance, list[Any]] = {}
        if evaluation.video and evaluation.episodes:
            self._open_camera()  # so that a video that cannot be made is refused before training

    def open(self) -> None:
        """Build the environments. A run calls this at its start, so that a failure shows early."""
        while len(self._instances) < min(self._evaluation.episodes, self._width):
            self._instances.append(self._build(len(self._instances)))

    def run(
        self, player: Player, video: Path | None = None, deterministic: bool = True
    ) -> list[dict[str, float]]:
        """Play the episodes, and return a summary of each.

        `evaluation.epsilon` is applied here. A video plays the first episodes again, so it changes no score.
        """
        total = self._evaluation.episodes
        camera = self._open_camera() if video is not None and total else None
        if self._env.exclusive:  # built anew, as training has changed the layers that they share
            stale, self._instances = self._instances, []
            self.open()
            for instance in stale:
                del self._as_built[instance]
                instance.close()
        self.open()
        if total and not self.statistics and wrapper_statistics.read(self._instances[0].env):
            raise InputError(
                "These weights come without the statistics of NormalizeObservation, so no score would be "
                "theirs. Remove it from env.wrappers, as the agent scales observations itself, or set "
                "evaluation.episodes=0."
            )
        self._checksums, self.discounted = set(), []
        episodes = []
        for first in range(0, total, self._width):
            episodes += self._play(player, self._instances[: total - first], first, deterministic)
        self.distinct = len(self._checksums)
        if camera is not None and video is not None:
            with recording(camera.env, video) as append_frame:
                for number in range(min(total, VIDEO_EPISODES)):
                    self._play(player, [camera], number, deterministic, append_frame)
        return episodes

    def close(self) -> None:
        for instance in self._as_built:
            instance.close()
        self._instances, self._camera, self._as_built = [], None, {}

    def _build(self, place: int = 0, render: bool = False) -> Instance:
        seed = self._evaluation.seed + place
        instance = Instance(self._env, self._spaces, training=False, render=render, seed=seed)
        self._as_built[instance] = instance.wrappers.capture()
        return instance

    def _open_camera(self) -> Instance:
        """Return the instance that renders videos, which is built on first use."""
        if self._camera is None:
            camera = self._build(render=True)
            camera.reset(self._evaluation.seed)
            check_recordable(camera.env, self._env.id)
            self._camera = camera
        return self._camera

    def _play(
        self,
        player: Player,
        instances: Sequence[Instance],
        first: int,
        deterministic: bool,
        watch: Callable[[], None] = lambda: None,
    ) -> list[dict[str, float]]:
        """Play one episode in each instance, numbered from `first`. `watch` is called at every step."""
        seeds = [self._evaluation.seed + first + copy for copy in range(len(instances))]
        rngs = [np.random.default_rng([seed, 1]) for seed in seeds]  # another stream than the reset's
        for instance in instances:
            instance.wrappers.restore(self._as_built[instance])
            wrapper_statistics.install(instance.env, self.statistics, frozen=True)
        limit = self._evaluation.max_episode_steps
        batch = EnvBatch(
            instances, self._spaces, min(limit, VIDEO_STEPS) if self._camera in instances else limit
        )
        obs, masks = batch.reset(dict(enumerate(seeds)))
        player.reset(None if deterministic else seeds[0] + SAMPLING_SEEDS)
        watch()
        playing, epsilon = list(range(len(instances))), self._evaluation.epsilon
        finished: dict[int, dict[str, float]] = {}
        followed = None
        if self.gamma is not None and self._camera not in instances:
            self.discounted.append(followed := DiscountedEpisodes(obs, self.gamma))
        while playing:
            actions = np.array(player.act(obs, deterministic, masks=masks))
            for row, copy in enumerate(playing if epsilon else ()):
                if rngs[copy].random() < epsilon:
                    valid = self._spaces.within_data(None if masks is None else masks[row])
                    actions[row] = self._spaces.random_action(rngs[copy], valid)
            try:
                outcome = batch.step(actions, only=playing)
            except NonFiniteError as error:
                if np.isfinite(actions).all():
                    raise
                raise NonFiniteError(f"{error} The policy had given it a non-finite action.") from error
            obs, masks = outcome.next_obs, outcome.next_mask
            if followed:
                followed.add(np.array(playing), outcome.reward, obs, outcome.terminated, outcome.truncated)
            if outcome.episodes:
                finished |= {playing[row]: episode for row, episode in outcome.episodes.items()}
                rows = [row for row in range(len(playing)) if row not in outcome.episodes]
                playing, obs, masks = (
                    [playing[row] for row in rows],
                    obs[rows],
                    masks if masks is None else masks[rows],
                )
                player.keep(rows)
            watch()
        self._checksums.update(batch.checksums.values())
        return [finished[copy] for copy in sorted(finished)]
