"""Arrays that are kept episode by episode, rearranged to have a row for each step."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from border_hydra.config.run import ColumnsConfig
from border_hydra.datasets.tables.column_names import FLAGS, SPELLINGS, given, named
from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import joined, natural
from border_hydra.errors import InputError

Columns = dict[str, Column]

_LENGTHS = ("episode_lengths", "lengths", "length")
_VALID = ("valid", "valids", "mask", "masks")


def episode_groups(table: Table, config: ColumnsConfig) -> list[Table]:
    """The groups that each hold an episode, at the top or, as in robomimic's data/demo_0, one level down."""
    words = given(config).get("action", SPELLINGS["action"])
    if named(table, *words):
        return []
    top = table.groups()
    for groups in (top, *(group.groups() for group in top.values())):
        # By the name's form, so that an episode that lacks its actions is refused, not skipped.
        if forms := {_form(name) for name, group in groups.items() if named(group, *words)}:
            return [groups[name] for name in sorted(groups, key=natural) if _form(name) in forms]
    return []


def from_groups(where: str, episodes: Sequence[Columns]) -> Columns:
    each = [_one_episode(columns) for columns in episodes]
    first = each[0]
    for columns in each:
        for role in sorted(first.keys() ^ columns.keys()):
            has, lacks = (first, columns) if role in first else (columns, first)
            what = SPELLINGS[role][0] if role in SPELLINGS else has[role].name
            raise InputError(
                f"{lacks['obs'].where} has no {what}, which {has[role].where} has. Save every episode alike."
            )
        for role, column in columns.items():
            if (found := _outline(column)) != (usual := _outline(first[role])):
                raise column.error(f"has rows of {found}, but {first[role].where} has {usual}.")
    whole = {role: replace(first[role], values=joined([own[role].values for own in each])) for role in first}
    lengths = np.array([len(columns["reward"]) for columns in each])
    return _numbered(where, whole, lengths, lambda index: each[index]["obs"].where)


def by_step(table: Table, columns: Columns, notes: list[str]) -> Columns:
    """As they are, unless their shapes say that they are not a row for each step."""
    if _is_episode_major(columns):
        return _from_episode_major(table, columns, notes)
    if (name := named(table, "indices")) and len(columns["obs"]) > len(columns["action"]):
        return _from_split_points(columns, Column(table.where, name, table.read(name, False)))
    return columns


def _one_episode(columns: Columns) -> Columns:
    steps, result = len(columns["reward"]), {}
    for role, column in columns.items():
        column = _mapped(column, np.asarray)
        if role in FLAGS and not column.parts() and column.values.size == 1:  # it says how the episode ended
            column = _mapped(column, lambda flag: np.where(np.arange(steps) == steps - 1, flag.item(), 0))
        if role == "obs" and len(column) == steps + 1 and "next_obs" not in columns:
            result["next_obs"] = _mapped(column, lambda values: values[1:])
            column = _mapped(column, lambda values: values[:-1])
        column.check_length(steps, f"'{columns['reward'].name}' has {steps}")
        result[role] = column
    return result


def _is_episode_major(columns: Columns) -> bool:
    reward, action, obs = (next(columns[role].leaves()).values.shape for role in ("reward", "action", "obs"))
    if len(reward) < 2 or reward[1] < 2 or reward[2:] not in ((), (1,)) or action[:2] != reward[:2]:
        return False
    # Rows of several rewards and as many actions look the same, but for their observations and flags.
    flags = [next(columns[role].leaves()).values.shape for role in FLAGS if role in columns]
    stepwise = len(obs) > 2 or all(len(shape) > 1 for shape in flags)
    return stepwise and obs[:2] in (reward[:2], (reward[0], reward[1] + 1))


def _from_episode_major(table: Table, columns: Columns, notes: list[str]) -> Columns:
    columns = {role: _mapped(column, np.asarray) for role, column in columns.items()}
    count, steps = columns["reward"].values.shape[:2]
    if closed := next(columns["obs"].leaves()).values.shape[1] == steps + 1:
        columns.setdefault("next_obs", _mapped(columns["obs"], lambda values: values[:, 1:]))
        columns["obs"] = _mapped(columns["obs"], lambda values: values[:, :-1])
    whole = {role for role in (*FLAGS, "episode") if role in columns and columns[role].values.size == count}
    for leaf in (leaf for role in columns.keys() - whole for leaf in columns[role].leaves()):
        if leaf.values.shape[:2] != (count, steps):
            raise leaf.error(f"has shape {leaf.values.shape}, but needs {count} episodes of {steps} steps.")
    lengths = _stated_lengths(table, count, steps)
    if lengths is None:
        lengths = _apparent_lengths({role: columns[role] for role in columns.keys() - whole}, notes)
        if count > steps and not (closed or whole):
            notes.append(
                f"{table.where} is read as {count} episodes of {steps} steps. If its first axis is time and "
                "its second the environments, swap the two."
            )
    valid = np.arange(steps) < lengths[:, None]
    for role in whole:
        where = valid if role == "episode" else np.arange(steps) == lengths[:, None] - 1
        values = columns[role].values.reshape(count, 1)
        columns[role] = replace(columns[role], values=np.where(where, values, np.zeros_like(values)))
    flat = {role: _mapped(column, lambda values: values[valid]) for role, column in columns.items()}
    return _numbered(table.where, flat, lengths)


def _stated_lengths(table: Table, count: int, steps: int) -> np.ndarray | None:
    if name := named(table, *_LENGTHS):
        column = Column(table.where, name, np.asarray(table.read(name, False)).reshape(-1))
        if len(column) != count or not np.isin(column.values, np.arange(steps + 1)).all():
            raise column.error(f"must hold a length of 0 to {steps} for each of the {count} episodes.")
        return column.values.astype(np.int64)
    if (name := named(table, *_VALID)) and (
        values := np.asarray(table.read(name, False))
    ).size == count * steps:
        valid = values.reshape(count, steps) != 0
        if (late := (valid[:, 1:] > valid[:, :-1]).any(axis=1)).any():
            problem = "must be 1 for an episode's steps, and 0 for the padding after them."
            raise Column(table.where, name, values).error(problem, int(late.argmax()))
        return valid.sum(axis=1)
    return None


def _apparent_lengths(columns: Columns, notes: list[str]) -> np.ndarray:
    """What follows an end is padding, or else the next episode of a vector environment."""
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
    """The imitation library's: each episode has one more observation, and `indices` splits the actions."""
    steps = len(columns["action"])
    ends = np.append(np.asarray(indices.values), steps).astype(np.int64)
    lengths, count = np.diff(ends, prepend=0), len(ends)
    if (lengths < 1).any():
        raise indices.error(f"must rise from above 0 to below {steps}, to split the steps into episodes.")
    columns["obs"].check_length(steps + count, f"{steps} steps in {count} episodes need {steps + count}")
    rows = np.arange(steps) + np.repeat(np.arange(count), lengths)
    result = {role: column for role, column in columns.items() if role not in FLAGS}
    result["next_obs"] = _mapped(columns["obs"], lambda values: np.asarray(values)[rows + 1])
    result["obs"] = _mapped(columns["obs"], lambda values: np.asarray(values)[rows])
    if finished := columns.get("terminated"):  # it is set at a time limit too, so only its absence tells
        finished.check_length(count, f"there are {count} episodes")
        unfinished = np.zeros(steps, bool)
        unfinished[ends - 1] = ~finished.flags()
        result["unfinished"] = replace(finished, values=unfinished)
    return _numbered(indices.where, result, lengths)


def _numbered(
    where: str, columns: Columns, lengths: np.ndarray, name_of: Callable[[int], str] | None = None
) -> Columns:
    """With episode ids, and with rows that know which episode they came from."""
    ids, starts = np.repeat(np.arange(len(lengths)), lengths), np.cumsum(lengths) - lengths

    def place(row: int) -> tuple[str, str]:
        index = int(ids[min(row, len(ids) - 1)])
        return name_of(index) if name_of else f"{where}, episode {index}", f"row {row - starts[index]}"

    columns = {"episode": Column(where, "episode", ids)} | columns
    return {role: replace(column, where=where, place=place) for role, column in columns.items()}


def _mapped(column: Column, change: Callable[[Any], Any]) -> Column:
    def walk(values: Any) -> Any:
        return (
            {k: walk(part) for k, part in values.items()} if isinstance(values, Mapping) else change(values)
        )

    return replace(column, values=walk(column.values))


def _outline(column: Column) -> Any:
    parts = column.parts()
    return {key: _outline(part) for key, part in parts.items()} if parts else column.values.shape[1:]


def _form(name: str) -> str:
    return re.sub(r"\d+", "", name)
