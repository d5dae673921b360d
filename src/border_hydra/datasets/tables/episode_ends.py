"""Working out where a table's episodes end, and which of those ends are terminations."""

import logging
from collections.abc import Callable

import numpy as np

from border_hydra.datasets.tables.column_names import FLAGS
from border_hydra.datasets.tables.row_order import RowOrder
from border_hydra.datasets.tables.step_columns import StepColumns

log = logging.getLogger("border_hydra")

TimeLimit = Callable[[], int | None]  # asked only when it is needed, since it builds the environment

_SHARE_AT_LIMIT = 0.1  # fewer episodes than this may share the greatest length by chance


def episode_ends(
    columns: StepColumns, order: RowOrder, reward: np.ndarray, time_limit: TimeLimit
) -> tuple[np.ndarray, np.ndarray]:
    """Return two flags for each row: whether it terminates, and whether it ends an episode at all."""
    flags = {role: order.sorted(columns[role].flags()) for role in FLAGS if role in columns}
    last = order.last
    if "start" in columns:
        before_start = np.append(order.sorted(columns["start"].flags())[1:], True)
        last = before_start if last is None else last | before_start
    ended = np.zeros(len(reward), bool) if last is None else last.copy()
    for role, flagged in flags.items():
        if last is not None and columns.has_ids and (early := flagged & ~last).any():
            problem = (
                f"ends an episode that has later rows ({np.count_nonzero(early)} such in all), which are "
                "taken for a new one. If they are not, check the rows' order, and flag the last alone."
            )
            log.warning("%s", columns[role].error(problem, order.file_row(int(early.argmax()))))
        ended |= flagged
    ended[-1] = True

    if "terminated" in flags:
        terminated, truncated = flags["terminated"], flags.get("truncated")
        if truncated is not None and truncated.any() and terminated[truncated].all():
            problem = "is set at every timeout too, so those count as terminations. If not, call it 'done'."
            log.warning("%s", columns["terminated"].error(problem))
    elif "done" in flags:
        terminated = _done_but_not_timed_out(flags, columns)
    elif last is None:
        terminated = np.zeros_like(ended)
    elif "truncated" in flags:
        terminated = last & ~flags["truncated"]
        fix = "To say which did, set dataset.columns.terminals."
        _warn_of_guess(columns, terminated, ended, "those with no timeout", fix)
    else:
        terminated = _guess_terminations(columns, last, reward, time_limit())
    marks_timeouts = "truncated" in flags or {"terminated", "done"} <= flags.keys()
    knows_boundaries = last is not None and (columns.has_ids or not flags)
    if not (marks_timeouts or knows_boundaries or "next_obs" in columns):
        _mark_time_limits(ended, time_limit(), columns.where)
    return terminated, ended


def _done_but_not_timed_out(flags: dict[str, np.ndarray], columns: StepColumns) -> np.ndarray:
    done, truncated = flags["done"], flags.get("truncated")
    if truncated is None and done.any():
        log.warning(
            f"{columns.where} says that {np.count_nonzero(done)} episodes are done, but not whether they "
            "terminated or timed out. All are assumed to have terminated. If some did not, add 'timeouts'."
        )
    # Gym's `done` is also set at a time limit. A file where some timeout is not done means termination by it.
    return done & ~truncated if truncated is not None and done[truncated].all() else done


def _guess_terminations(
    columns: StepColumns, last: np.ndarray, reward: np.ndarray, limit: int | None
) -> np.ndarray:
    """Guess which episodes terminated, for data with no flags: those shorter than the time limit."""
    ends = np.flatnonzero(last)
    lengths = np.diff(ends, prepend=-1)
    longest = int(lengths.max())
    sharing = np.count_nonzero(lengths == longest)
    # Rewards that come only at the end are an outcome, which a timeout would throw away with its row.
    outcomes = not reward[~last].any()
    fix = "If that is wrong, set env.max_episode_steps, or dataset.columns.terminals."
    if limit is not None:
        which = f"those shorter than the time limit of {limit} steps"
    elif not outcomes and sharing >= min(len(ends), max(2, _SHARE_AT_LIMIT * len(ends))):
        limit = longest
        which = f"those shorter than the longest, whose {longest} steps look like a time limit"
    else:
        limit, which = longest + 1, "nothing points to a time limit"
    terminated = np.zeros_like(last)
    terminated[ends] = lengths < limit
    if "unfinished" in columns:
        terminated &= ~columns["unfinished"].flags()
    _warn_of_guess(columns, terminated, last, which, fix)
    return terminated


def _warn_of_guess(
    columns: StepColumns, terminated: np.ndarray, ended: np.ndarray, which: str, fix: str
) -> None:
    count, episodes = np.count_nonzero(terminated), np.count_nonzero(ended)
    log.warning(
        f"{columns.where} does not say which episodes terminated. Of {episodes}, it is assumed that "
        f"{episodes - count} timed out and {count} terminated: {which}. {fix}"
    )


def _mark_time_limits(ended: np.ndarray, limit: int | None, where: str) -> None:
    """Set `ended` wherever an episode reaches the time limit, for data that marks no timeouts."""
    if limit is None:
        log.warning(
            "%s has neither 'timeouts' nor 'next_observations', and no time limit is known: an episode "
            "that was cut off will run into the next. If there was a limit, set env.max_episode_steps.",
            where,
        )
        return
    rows = np.arange(len(ended))
    starts = np.maximum.accumulate(np.where(np.roll(ended, 1), rows, 0))
    ended |= (rows - starts + 1) % limit == 0
