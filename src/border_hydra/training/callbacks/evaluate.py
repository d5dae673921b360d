"""`eval_interval` and `eval_env_interval`."""

import functools
import time
from typing import Any

import numpy as np

from border_hydra.data.transitions import Transitions
from border_hydra.envs.evaluate import Evaluator
from border_hydra.training.callbacks.base import PackCallback
from border_hydra.training.member import Member
from border_hydra.training.pack import Pack
from border_hydra.training.task import normalized_score

_HELD_OUT_ROWS, _CHUNK = 16_384, 512


class Evaluate(PackCallback):
    def __init__(self, pack: Pack, evaluator: Evaluator | None) -> None:
        super().__init__(pack)
        self._evaluator = evaluator
        self._held_out = pack.task.dataset.held_out if pack.task.dataset else None

    def on_opt_end(self, *_: Any) -> None:
        if self.due(self.config.eval_interval) or self._on_env_grid():
            self.evaluate()

    def on_idle_env_step(self, *_: Any) -> None:
        if self._on_env_grid():
            self.evaluate()

    def _on_env_grid(self) -> bool:
        interval = self.config.eval_env_interval
        return interval is not None and self.pack.env_steps > 0 and self.pack.env_steps % interval == 0

    def evaluate(self) -> None:
        """Evaluate every member, unless that has just been done."""
        pack, clock = self.pack, self.pack.clock
        position = [clock.updates, clock.env_steps]
        if clock.evaluated_at == position or (self._evaluator is None and self._held_out is None):
            return
        started = time.perf_counter()
        pack.check_weights()
        for member in pack.live:
            try:
                values = self._play(member, self._evaluator) if self._evaluator else {}
            except Exception as error:
                pack.fail(member, error)
                continue
            if self._held_out is not None:
                values |= self._held_out_losses(member, self._held_out)
            member.recorder.evaluated(values, member.agent)
        clock.evaluated_at = position
        clock.seconds["eval_s"] += time.perf_counter() - started

    def _play(self, member: Member, evaluator: Evaluator) -> dict[str, float]:
        pack, video = self.pack, None
        if member.config.evaluation.video:
            video = member.recorder.folder.path / "videos" / f"opt-{pack.opt_steps}_env-{pack.env_steps}.mp4"
            video.parent.mkdir(exist_ok=True)
        episodes = evaluator.run(functools.partial(pack.engine.act, member.index), video)
        if video:
            member.recorder.tracker.log_video(video, pack.clock.stamp())
        names = dict.fromkeys(name for episode in episodes for name in episode)
        values = {f"eval/{n}": float(np.mean([e[n] for e in episodes if n in e])) for n in names}
        values["eval/return_std"] = float(np.std([episode["return"] for episode in episodes]))
        if pack.task.reference:
            values["eval/normalized"] = normalized_score(values["eval/return"], pack.task.reference)
        return values

    def _held_out_losses(self, member: Member, data: Transitions) -> dict[str, float]:
        rows = np.linspace(0, len(data) - 1, min(len(data), _HELD_OUT_ROWS)).astype(np.int64)
        rng = np.random.default_rng(0)  # not the member's: evaluating must not change what is learned
        totals: dict[str, float] = {}
        for chunk in np.split(rows, range(_CHUNK, len(rows), _CHUNK)):
            ones = np.ones(len(chunk), np.float32)
            batch = {name: getattr(data, name)[chunk] for name in ("obs", "action", "reward", "next_obs")}
            batch |= {"continues": ones - data.terminated[chunk], "steps": ones, "weight": ones}
            for name, value in self.pack.engine.losses(member.index, batch, rng).items():
                key = f"holdout/{name}"
                totals[key] = totals.get(key, 0.0) + value * len(chunk) / len(rows)
        return totals
