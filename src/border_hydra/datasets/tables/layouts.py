"""Rearranging arrays that are stored episode by episode, so that they have a row for each step."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from border_hydra.config.run import ColumnsConfig
from border_hydra.datasets.tables.column_names import FLAGS, SPELLINGS, configured_columns, find_column
from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import join_values, natural_key
from border_hydra.datasets.tables.unread import JoinedRows
from border_hydra.errors import InputError

Columns = dict[str, Column]

_LENGTHS = ("episode_lengths", "lengths", "length")
_VALID = ("valid", "valids", "mask", "masks")


def episode_groups(table: Table, config: ColumnsConfig) -> list[Table]:
    """Find the groups that each hold an episode, at the top or one level down (robomimic's data/demo_0)."""
    words = configured_columns(config).get("action", SPELLINGS["action"])
    if find_column(table, *words):
        return []
    top = table.groups()
    for groups in (top, *(group.groups() for group in top.values())):
        # By the name's form, so that an episode that lacks its actions is refused, not skipped.
        if forms := {_without_digits(name) for name, group in groups.items() if find_column(group, *words)}:
            return [
                groups[name] for name in sorted(groups, key=natural_key) if _without_digits(name) in forms
            ]
    return []


def from_groups(where: str, episodes: Sequence[Columns], every_done_ends: bool) -> Columns:
    """Join the columns of several episodes end to end, and add episode ids."""
    each = [_one_episode(columns) for columns in episodes]
    if not every_done_ends and re.search(r"group data/demo_\d+$", each[0]["obs"].where):
        each = list(map(_with_robomimic_ends, each))
    first = each[0]
    for columns in each:
        for role in sorted(first.keys() ^ columns.keys()):
            has, lacks = (first, columns) if role in first else (columns, first)
            what = SPELLINGS[role][0] if role in SPELLINGS else has[role].name
            raise InputError(
                f"{lacks['obs'].where} has no {what}, which {has[role].where} has. Save every episode alike."
            )
        for role, column in columns.items():
            if (found := _row_shapes(column)) != (usual := _row_shapes(first[role])):
                raise column.error(f"has rows of {found}, but {first[role].where} has {usual}.")
    whole = {
        role: replace(first[role], values=join_values([own[role].values for own in each])) for role in first
    }
    lengths = np.array([len(columns["reward"]) for columns in each])
    return _with_episode_ids(where, whole, lengths, lambda index: each[index]["obs"].where)


def by_step(table: Table, columns: Columns, notes: list[str]) -> Columns:
    """Flatten columns that are stored as (episodes, steps, ...) or with split points. Leave others alone."""
    if _is_episode_major(columns):
        return _from_episode_major(table, columns, notes)
    if (name := find_column(table, "indices")) and len(columns["obs"]) > len(columns["action"]):
        return _from_split_points(columns, Column(table.where, name, table.read(name, False)))
    return columns


def _one_episode(columns: Columns) -> Columns:
    """Give one episode's columns a row for each step: spread a single flag, and split T + 1 observations."""
    steps, result = len(columns["reward"]), {}
    for role, column in columns.items():
        column = _map_arrays(column, _read_unless_images)
        if role in FLAGS and not column.parts() and column.values.size == 1:  # it says how the episode ended
            column = _map_arrays(column, lambda flag: np.where(np.arange(steps) == steps - 1, flag.item(), 0))
        if role == "obs" and len(column) == steps + 1 and "next_obs" not in columns:
            result["next_obs"] = _map_arrays(column, lambda values: _cut(values, slice(1, None)))
            column = _map_arrays(column, lambda values: _cut(values, slice(-1)))
        column.check_length(steps, f"'{columns['reward'].name}' has {steps}")
        result[role] = column
    return result


def _read_unless_images(values: Any) -> Any:
    return values if len(getattr(values, "shape", ())) > 2 else np.asarray(values)


def _cut(values: Any, rows: slice) -> Any:
    return values[rows] if isinstance(values, np.ndarray) else JoinedRows([values], rows)


def _with_robomimic_ends(columns: Columns) -> Columns:
    """Replace robomimic's `dones`, which mark each success and often the last row too, by the episode's end.

    It terminates if it ends in a success, which pays 1.
    """
    if "done" not in columns or columns.keys() & {"terminated", "truncated"}:
        return columns
    done = columns.pop("done")
    dones, last = done.flags(), np.arange(len(done)) == len(done) - 1
    success = dones[-1:].all() and (columns["reward"].rewards()[-1:] >= 1).all() | dones[-2:-1].any()
    ends = {"terminated": last & success, "truncated": last & (not success)}
    return columns | {role: replace(done, values=flags) for role, flags in ends.items()}


def _is_episode_major(columns: Columns) -> bool:
    reward, action, obs = (next(columns[role].leaves()).values.shape for role in ("reward", "action", "obs"))
    if len(reward) < 2 or reward[1] < 2 or reward[2:] not in ((), (1,)) or action[:2] != reward[:2]:
        return False
    # Rows of several rewards and as many actions look the same, but for their observations and flags.
    flags = [next(columns[role].leaves()).values.shape for role in FLAGS if role in columns]
    stepwise = len(obs) > 2 or all(len(shape) > 1 for shape in flags)
    return stepwise and obs[:2] in (reward[:2], (reward[0], reward[1] + 1))


def _from_episode_major(table: Table, columns: Columns, notes: list[str]) -> Columns:
    """Flatten arrays of shape (episodes, steps, ...), without the padding after each episode."""
    columns = {role: _map_arrays(column, np.asarray) for role, column in columns.items()}
    count, steps = columns["reward"].values.shape[:2]
    has_final_obs = next(columns["obs"].leaves()).values.shape[1] == steps + 1
    if has_final_obs:
        columns.setdefault("next_obs", _map_arrays(columns["obs"], lambda values: values[:, 1:]))
        columns["obs"] = _map_arrays(columns["obs"], lambda values: values[:, :-1])
    whole = {role for role in (*FLAGS, "episode") if role in columns and columns[role].values.size == count}
    for leaf in (leaf for role in columns.keys() - whole for leaf in columns[role].leaves()):
        if leaf.values.shape[:2] != (count, steps):
            raise leaf.error(f"has shape {leaf.values.shape}, but needs {count} episodes of {steps} steps.")
    lengths = _stated_lengths(table, count, steps)
    if lengths is None:
        lengths = _guess_lengths({role: columns[role] for role in columns.keys() - whole}, notes)
        if count > steps and not (has_final_obs or whole):
            notes.append(
                f"{table.where} is read as {count} episodes of {steps} steps. If its first axis is time and "
                "its second the environments, swap the two."
            )
    valid = np.arange(steps) < lengths[:, None]
    for role in whole:
        where = valid if role == "episode" else np.arange(steps) == lengths[:, None] - 1
        values = columns[role].values.reshape(count, 1)
        columns[role] = replace(columns[role], values=np.where(where, values, np.zeros_like(values)))
    flat = {role: _map_arrays(column, lambda values: values[valid]) for role, column in columns.items()}
    return _with_episode_ids(table.where, flat, lengths)


def _stated_lengths(table: Table, count: int, steps: int) -> np.ndarray | None:
    """Read the episodes' lengths from a column of lengths or of valid steps, if there is one."""
    if name := find_column(table, *_LENGTHS):
        column = Column(table.where, name, np.asarray(table.read(name, False)).reshape(-1))
        if len(column) != count or not np.isin(column.values, np.arange(steps + 1)).all():
            raise column.error(f"must hold a length of 0 to {steps} for each of the {count} episodes.")
        return column.values.astype(np.int64)
    if name := find_column(table, *_VALID):
        values = np.asarray(table.read(name, False))
        if values.size != count * steps:  # it is something else, such as action masks
            return None
        valid = values.reshape(count, steps) != 0
        if (late := (valid[:, 1:] > valid[:, :-1]).any(axis=1)).any():
            problem = "must be 1 for an episode's steps, and 0 for the padding after them."
            raise Column(table.where, name, values).error(problem, int(late.argmax()))
        return valid.sum(axis=1)
    return None


def _guess_lengths(columns: Columns, notes: list[str]) -> np.ndarray:
    """Guess the episodes' lengths. Steps after an end are padding, or a vector environment's next episode."""
    reward = columns["reward"]
    count, steps = reward.values.shape[:2]
    unrewarded = np.nan_to_num(reward.values.reshape(count, steps)) == 0
    ends = np.zeros((count, steps), bool)
    for role in columns.keys() & FLAGS:
        ends |= columns[role].values.reshape(count, steps) == 1
    lengths = np.where(ends.any(axis=1), ends.argmax(axis=1) + 1, steps)
    after, fix = np.arange(steps) >= lengths[:, None], "add 'episode_lengths', with one for each episode."
    if after.any() and (unrewarded[after].all() or ends[after].all()):
        notes.append(f"{reward.where}: the steps after an episode's end are taken for padding. If not, {fix}")
        return lengths
    blank = [
        ~leaf.values[:, -1].astype(bool).reshape(count, -1).any(axis=1) for leaf in columns["obs"].leaves()
    ]
    if padded := np.count_nonzero(np.all([unrewarded[:, -1], *blank], axis=0)):
        notes.append(
            f"{reward.where}: {padded} episodes end in zeros, which are read. If they are padding, {fix}"
        )
    return np.full(count, steps)


def _from_split_points(columns: Columns, indices: Column) -> Columns:
    """Read the imitation library's layout: `indices` splits the actions, and episodes have T + 1 states."""
    steps = len(columns["action"])
    ends = np.append(np.asarray(indices.values), steps).astype(np.int64)
    lengths, count = np.diff(ends, prepend=0), len(ends)
    if (lengths < 1).any():
        raise indices.error(f"must rise from above 0 to below {steps}, to split the steps into episodes.")
    columns["obs"].check_length(steps + count, f"{steps} steps in {count} episodes need {steps + count}")
    rows = np.arange(steps) + np.repeat(np.arange(count), lengths)
    result = {role: column for role, column in columns.items() if role not in FLAGS}
    result["next_obs"] = _map_arrays(columns["obs"], lambda values: np.asarray(values)[rows + 1])
    result["obs"] = _map_arrays(columns["obs"], lambda values: np.asarray(values)[rows])
    if finished := columns.get("terminated"):  # it is set at a time limit too, so only its absence tells
        finished.check_length(count, f"there are {count} episodes")
        unfinished = np.zeros(steps, bool)
        unfinished[ends - 1] = ~finished.flags()
        result["unfinished"] = replace(finished, values=unfinished)
    return _with_episode_ids(indices.where, result, lengths)


def _with_episode_ids(
    where: str, columns: Columns, lengths: np.ndarray, name_of: Callable[[int], str] | None = None
) -> Columns:
    """Add a column of episode ids, and make errors name the episode and the row within it."""
    ids, starts = np.repeat(np.arange(len(lengths)), lengths), np.cumsum(lengths) - lengths

    def place(row: int) -> tuple[str, str]:
        index = int(ids[min(row, len(ids) - 1)])
        return name_of(index) if name_of else f"{where}, episode {index}", f"row {row - starts[index]}"

    columns = {"episode": Column(where, "episode", ids)} | columns
    return {role: replace(column, where=where, place=place) for role, column in columns.items()}


def _map_arrays(column: Column, change: Callable[[Any], Any]) -> Column:
    def walk(values: Any) -> Any:
        if isinstance(values, Mapping):
            return {key: walk(part) for key, part in values.items()}
        return change(values)

    return replace(column, values=walk(column.values))


def _row_shapes(column: Column) -> Any:
    parts = column.parts()
    return {key: _row_shapes(part) for key, part in parts.items()} if parts else column.values.shape[1:]


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "", name)
