"""Working out where a table's episodes end, and which of those ends are terminations."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import pdtrc

from border_hydra.config.run import EpisodeEnds
from border_hydra.datasets.tables.column_names import FLAGS
from border_hydra.datasets.tables.row_order import RowOrder
from border_hydra.datasets.tables.step_columns import StepColumns

log = logging.getLogger("border_hydra")

TimeLimit = Callable[[], int | None]  # asked only when it is needed, since it builds the environment

_BY_CHANCE = 0.001  # if so many episodes are less likely than this to share a length, that is a time limit
_GUESSED_SHARE = 0.1  # of the episodes, which `guess` takes for enough
_COUNTER_SHARE = 0.75  # of a column's differences, which are 1 if it counts steps and not days
_STRETCHES, _SHORTEST_STRETCH = 100, 100  # a run with no end is held out and resampled by its stretches

NO_EPISODES = (
    "does not show where its episodes end. Name their ids with dataset.columns.episode=NAME, or their ends "
    "with dataset.columns.terminals=NAME. For a process with no end, set dataset.episode_ends=never, and for "
    "decisions that do not bear on each other, dataset.episode_ends=every_row."
)
NO_CAUSE = (
    "does not show how its episodes ended. If nothing more could be earned, set "
    "dataset.episode_ends=terminated. If they were only cut off, set dataset.episode_ends=timeout. If there "
    "are both kinds, give the time limit with env.max_episode_steps=N, or set dataset.columns.terminals=NAME."
)
NO_ORDER = (
    "does not show which states begin its episodes, as its rows do not follow each other. Name the ids and "
    "the steps with dataset.columns.episode=NAME and dataset.columns.step=NAME."
)


class Ends(NamedTuple):
    """Flags for each step, in sorted order."""

    terminated: np.ndarray
    ended: np.ndarray  # the next step does not follow from it, as at an episode's end or a gap
    first: np.ndarray  # it begins an episode
    unknown: str | None = None  # NO_EPISODES or NO_CAUSE, with all ends as terminations; or NO_ORDER


def episode_ends(
    columns: StepColumns,
    order: RowOrder,
    reward: np.ndarray,
    jumps: np.ndarray | None,
    time_limit: TimeLimit,
    told: EpisodeEnds | None,
) -> Ends:
    """Find the ends. `jumps` flags each step whose recorded next observation is not the next step's."""
    count = len(reward)
    if told == "every_row":
        return Ends(*np.ones((3, count), bool))
    flags = {role: order.flags(columns[role].flags()) for role in FLAGS if role in columns}
    last = order.last
    if "start" in columns:
        before_start = np.append(order.steps(columns["start"].flags())[1:], True)
        last = before_start if last is None else last | before_start
    marked = _marked_ends(columns, order, last, flags, count)
    ended = marked.copy()
    ended[-1] = True
    marks_timeouts = "truncated" in flags or {"terminated", "done"} <= flags.keys()
    complete = (
        marks_timeouts or order.closing is not None or (last is not None and (columns.has_ids or not flags))
    )
    if not (complete or told == "never" or jumps is not None):
        _mark_time_limits(ended, time_limit(), columns.where, warn=0 < marked.sum() < count)
    shuffled = jumps is not None and np.count_nonzero(jumps & ~ended) > max(np.count_nonzero(~ended) / 2, 1)
    if jumps is not None and (shuffled or not columns.has_ids):
        ended |= jumps
    first = np.roll(ended, 1)

    terminated: np.ndarray | None
    if told == "never":
        terminated, first = np.zeros(count, bool), _stretches(count)
        for role in flags.keys() - {"truncated"}:
            if flags[role].any():
                row = order.file_row(int(flags[role].argmax()))
                raise columns[role].error(
                    "ends an episode, but dataset.episode_ends=never. Remove that.", row
                )
    elif told in ("terminated", "timeout"):
        terminated = (marked if marked.any() else ended) & (told == "terminated")
        terminated = (terminated | flags.get("terminated", False)) & ~flags.get("truncated", np.False_)
    elif not (flags.keys() - {"truncated"} or marked.any()):
        return Ends(ended, ended, first if ended[:-1].any() else _stretches(count), NO_EPISODES)
    else:
        terminated = _terminations(columns, flags, last, marked, ended, reward, time_limit, told == "guess")
    if terminated is None:
        return Ends(ended, ended, first, NO_CAUSE)
    cuts = np.zeros(count, bool) if jumps is None else jumps
    if told == "guess":
        return Ends(terminated, ended | cuts, np.roll(ended | cuts, 1), NO_ORDER if shuffled else None)
    cuts = cuts | _gaps(columns, order, ended, any_clock=told == "never")
    return Ends(terminated, ended | cuts, first, NO_ORDER if shuffled and told != "never" else None)


def _marked_ends(
    columns: StepColumns, order: RowOrder, last: np.ndarray | None, flags: dict[str, np.ndarray], count: int
) -> np.ndarray:
    """Flag the steps that an id, a flag or a closing row shows to end an episode."""
    marked = np.zeros(count, bool) if columns.closing is None else order.flags(columns.closing)
    for role, flagged in flags.items():
        if last is not None and columns.has_ids and (early := flagged & ~last).any():
            problem = (
                f"ends an episode that has later rows ({np.count_nonzero(early)} such in all), which are "
                "taken for a new one. If they are not, check the rows' order, and flag the last alone."
            )
            log.warning("%s", columns[role].error(problem, order.file_row(int(early.argmax()))))
        marked = marked | flagged
    return marked if last is None else marked | last


def _terminations(
    columns: StepColumns,
    flags: dict[str, np.ndarray],
    last: np.ndarray | None,
    marked: np.ndarray,
    ended: np.ndarray,
    reward: np.ndarray,
    time_limit: TimeLimit,
    guess: bool,
) -> np.ndarray | None:
    """Flag the steps that terminate, or return None if the data does not show which do."""
    done, truncated = flags.get("terminated", flags.get("done")), flags.get("truncated")
    if done is not None and truncated is not None:
        # Gym's `done` is also set at a time limit. One that some timeout lacks means termination.
        as_in_gym = done[truncated].all() and not (guess and "terminated" in flags)
        return done & ~truncated if as_in_gym else done
    if done is not None and ("terminated" in flags or guess or not done.any()):
        return done
    if truncated is not None:
        return np.zeros_like(ended) if last is None else last & ~truncated
    ends = np.flatnonzero(ended)
    lengths, limit = np.diff(ends, prepend=-1), time_limit()
    # Rewards that come only at the end are an outcome, which a timeout would throw away with its row.
    if limit is None and reward[~ended].any():
        limit = _shared_length(lengths, guess)
        # Where all are alike, they may as well have reached a horizon as a time limit.
        if not guess and (np.ptp(lengths[marked[ends]]) == 0 or (limit is None and done is None)):
            return None
        if not guess and limit and _are_outcomes(reward[ends[lengths == limit]], reward[~ended]):
            return None
    elif limit is None and not (guess or reward.any() or lengths.max() == 1 or done is not None):
        return None
    terminated = np.zeros_like(ended)
    terminated[ends] = lengths < (limit or np.inf)
    terminated &= marked if done is None else done
    if "unfinished" in columns:
        terminated &= ~columns["unfinished"].flags()
    count = np.count_nonzero(terminated)
    why = f"those shorter than the time limit of {limit} steps" if limit else "nothing shows a time limit"
    log.info(f"{columns.where}: {len(ends) - count} episodes timed out and {count} terminated: {why}.")
    return terminated


def _are_outcomes(last: np.ndarray, earlier: np.ndarray) -> bool:
    """Tell whether episodes' last rewards are unlike all others, which a time limit would not make them."""
    beyond = np.maximum(last - earlier.max(), earlier.min() - last)
    return bool(np.mean(beyond > 0) > 0.5 or beyond.max() > np.ptp(earlier))


def _shared_length(lengths: np.ndarray, guess: bool) -> int | None:
    """Return the greatest length, if so many episodes have it that it must be a time limit."""
    longest = int(lengths.max())
    sharing = np.count_nonzero(lengths == longest)
    if guess:
        return longest if sharing >= min(len(lengths), max(2, _GUESSED_SHARE * len(lengths))) else None
    usual = max((len(lengths) - sharing) / max(np.ptp(lengths), 1), np.count_nonzero(lengths == longest - 1))
    return longest if sharing > 1 and pdtrc(sharing - 1, usual) < _BY_CHANCE else None


def _gaps(columns: StepColumns, order: RowOrder, ended: np.ndarray, any_clock: bool) -> np.ndarray:
    """Flag the steps after which rows are missing: by a counter that skips, or `any_clock` that pauses.

    Within episodes, a clock may be as uneven as a patient's visits are.
    """
    gaps, inner = np.zeros_like(ended), np.flatnonzero(~ended)
    if order.times is None or not len(inner):
        return gaps
    waits = np.diff(order.times)[inner].astype(np.float64)
    usual = np.quantile(waits, 0.5, method="lower")
    if np.mean(waits == 1) >= _COUNTER_SHARE or (any_clock and np.mean(abs(waits / usual - 1) < 0.25) > 0.5):
        gaps[inner] = waits > 1.5 * usual
    elif any_clock:
        gaps[inner] = waits > 10 * np.quantile(waits, 0.9)
    if gaps.any():
        where, row = columns["step"].location(order.file_row(int(gaps.argmax()) + 1))
        log.info(f"{where}: no step leads across a gap, as before {row}. There are {gaps.sum():,} in all.")
    return gaps


def _stretches(count: int) -> np.ndarray:
    return np.arange(count) % max(count // _STRETCHES, _SHORTEST_STRETCH) == 0


def _mark_time_limits(ended: np.ndarray, limit: int | None, where: str, warn: bool) -> None:
    """Set `ended` wherever an episode reaches the time limit, for data that marks no timeouts."""
    if limit is not None:
        rows = np.arange(len(ended))
        starts = np.maximum.accumulate(np.where(np.roll(ended, 1), rows, 0))
        ended |= (rows - starts + 1) % limit == 0
    elif warn:
        log.warning(
            f"{where} has neither 'timeouts' nor 'next_observations', and no time limit is known: an episode "
            "that was cut off will run into the next. If there was a limit, set env.max_episode_steps."
        )
