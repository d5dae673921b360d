"""Deciding which columns fill which role, such as "obs" or "reward", by `dataset.columns` or by name."""

import difflib
import re
from collections.abc import Callable, Collection, Sequence

from border_hydra.config.run import ColumnsConfig
from border_hydra.datasets.tables.table import Table
from border_hydra.envs.spaces.labels import tidy
from border_hydra.errors import InputError, did_you_mean

NamesByRole = dict[str, tuple[str, ...]]

# The usual column names for each role. Of two in one file, the earlier is read.
SPELLINGS = {
    "obs": ("observations", "observation", "obs", "states", "state"),
    "action": ("actions", "action", "acts", "act"),
    "reward": ("rewards", "reward", "rews", "rew"),
    "next_obs": ("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
    "terminated": ("terminals", "terminal", "terminations", "termination", "terminated"),
    "truncated": ("timeouts", "timeout", "truncations", "truncation", "truncated"),
    "done": ("dones", "done"),
    "propensity": ("propensity", "propensities", "pscore", "action_prob", "action_probability"),
}
# The same for the roles that put rows in order.
ORDERING = {
    "episode": ("episode", "episodes", "episode_id", "episode_ids", "episode_index", "trajectory_id"),
    "step": ("step", "timestep", "time_step", "step_id", "step_index"),
    "start": ("episode_starts", "episode_start", "is_first"),
}
# The key under `dataset.columns` that names each role's column.
KEYS = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
    "episode": "episode",
    "step": "step",
    "propensity": "propensity",
}
FLAGS = ("terminated", "truncated", "done")
_ROLES = {word: role for role, words in SPELLINGS.items() for word in words if role != "propensity"}
# Other tools' names, with only their letters and digits: RLlib's new_obs, Gym's TimeLimit.truncated.
_STEMS = {
    "next_obs": r"(next|new)(obs|state)|(obs|observation|state)s?(next|2|tp1)$",
    "truncated": r"trunc|timeout|timelimit",
    "terminated": r"termin(?!al(obs|state))|^terms?$",
    "done": r"done",
}
# These may be measurements, such as a temperature, so they order nothing unless they are named.
_TIMES = ("time", "timestamp", "datetime", "date", "t", "steps", "timesteps")
_SHOWN = 30


def find_column(table: Table, *words: str) -> str | None:
    """Return the table's spelling of the first of these names that it has. Case only breaks ties."""
    for word in words:
        alike = table.spellings.get(tidy(word).lower(), [])
        found = [name for name in alike if name == word] or alike
        if len(found) > 1 and table.row_per_step:
            raise InputError(f"{table.where}: {len(found)} columns are called '{word}'. Rename all but one.")
        if found:
            return found[-1]
        group, _, rest = word.partition("/")
        if rest and (inner := table.groups().get(group)) and (name := find_column(inner, rest)):
            return f"{group}/{name}"
    return None


def configured_columns(config: ColumnsConfig) -> NamesByRole:
    """Return the column names that `dataset.columns` sets, by role."""
    names = {role: getattr(config, key) for role, key in KEYS.items()}
    return {role: (name,) if isinstance(name, str) else name for role, name in names.items() if name}


def header_test(config: ColumnsConfig) -> Callable[[str], bool]:
    """Return a test of whether a cell is a name that the run looks for, which tells a header from a title."""
    roles = (*configured_columns(config).values(), *SPELLINGS.values(), *ORDERING.values())
    known = {tidy(name).lower() for names in roles for name in names}
    return lambda cell: not known.isdisjoint([name := tidy(cell).lower(), re.sub(r"[_.]?\d+$", "", name)])


def choose_columns(table: Table, config: ColumnsConfig, needs_rewards: bool) -> NamesByRole:
    """Choose the columns to read for each role that the table fills."""
    chosen = {
        role: tuple(_require_column(table, role, name) for name in own)
        for role, own in configured_columns(config).items()
    }
    taken = {name for names in chosen.values() for name in names}
    for role, words in SPELLINGS.items():
        if role not in chosen and (names := _by_usual_name(table, role, words)) and taken.isdisjoint(names):
            chosen[role] = names
    for role in ("obs", "action", "reward") if needs_rewards else ("obs", "action"):
        if role not in chosen:
            raise _missing_column_error(table, role)
    _pair_next(table, chosen)
    # An HDF5 or NPZ file that flags its episodes' ends is read in its own order, whatever else it holds.
    if not (table.arrays and chosen.keys() & {"terminated", "done"}) or "episode" in chosen:
        for role, words in ORDERING.items():
            # With no ids, a step that restarts cannot order the rows.
            usable = {"step": "episode" in chosen, "start": "episode" not in chosen}.get(role, True)
            if usable and role not in chosen and (name := find_column(table, *words)):
                chosen[role] = (name,)
    return chosen


def _missing_column_error(table: Table, role: str) -> InputError:
    usual, *others = SPELLINGS[role]
    example = {"obs": "[NAME,NAME,...]", "reward": "NAME, or clone with agent=bc"}.get(role, "NAME")
    return InputError(
        f"{table.where}: column '{usual}' is missing (it may also be called {', '.join(others)}). Name it "
        f"with dataset.columns.{KEYS[role]}={example}. The file has: {_listing(table.names)}."
    )


def unread_warnings(table: Table, chosen: NamesByRole) -> list[str]:
    """Return a warning for each column that is not read but probably should be."""
    taken, filled = {name for names in chosen.values() for name in names}, set(chosen)
    if {"terminated", "truncated"} <= filled:
        filled.add("done")  # it would add nothing
    spare = sorted((name for name in table.names if name not in taken), key=len, reverse=True)
    shortest_by_role = {_likely_role(name): name for name in spare}
    advice = {
        name: f"If it means '{SPELLINGS[role][0]}', rename it so."
        for role, name in shortest_by_role.items()
        if role and role not in filled
    }
    if "next_obs" not in chosen and (
        some := [name for own in chosen["obs"] if (name := _find_next(table, own))]
    ):
        advice[some[0]] = "Every column of the observation needs its next value, or none is used."
    if "episode" not in chosen and (name := find_column(table, *ORDERING["episode"])):
        advice[name] = f"If it tells episodes apart, set dataset.columns.episode={name}."
    times = (find_column(table, word) for word in (*ORDERING["step"], *_TIMES))
    unsorted = "step" not in chosen and (table.row_per_step or "episode" in chosen)
    if unsorted and (name := next((name for name in times if name in spare), None)):
        advice[name] = f"Rows are taken in the file's order. To sort them, set dataset.columns.step={name}."
    return [f"{table.where}: column '{name}' is not read. {text}" for name, text in advice.items()]


def _require_column(table: Table, role: str, name: str) -> str:
    if found := find_column(table, name):
        return found
    hint = did_you_mean(name, table.names)
    raise InputError(
        f"{table.where}: column '{name}' is missing, which dataset.columns.{KEYS[role]} names.{hint} "
        f"The file has: {_listing(table.names)}."
    )


def _by_usual_name(table: Table, role: str, words: Sequence[str]) -> tuple[str, ...]:
    """Find a column with one of these names, or else a numbered set such as obs_0, obs_1 and so on."""
    countable = table.names if table.row_per_step and role in ("obs", "action", "next_obs") else ()
    for word in words:
        if name := find_column(table, word):
            return (name,)
        matches = (re.fullmatch(rf"{word}[_.]?(\d+)", name, re.IGNORECASE) for name in countable)
        if numbered := sorted((int(match[1]), match[0]) for match in matches if match):
            return tuple(_require_column(table, role, name) for _, name in numbered)
    return ()


def _pair_next(table: Table, chosen: NamesByRole) -> None:
    """Make `chosen["next_obs"]` the next values of the chosen observation columns, or drop it."""
    obs, usual = chosen["obs"], _by_usual_name(table, "obs", SPELLINGS["obs"])
    if obs == usual and ("next_obs" in chosen or table.arrays):
        return
    if len(paired := tuple(name for own in obs if (name := _find_next(table, own)))) == len(obs):
        chosen["next_obs"] = paired
    elif usual or len(obs) > 1:
        chosen.pop("next_obs", None)


def _find_next(table: Table, name: str) -> str | None:
    return find_column(table, f"next_{name}", f"{name}_next")


def _listing(names: Collection[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    garbled = ". Some of these are not in UTF-8: save it as CSV UTF-8" * any(
        "\ufffd" in name for name in names
    )
    return ", ".join(name[:60] for name in list(names)[:_SHOWN]) + more + garbled or "nothing"


def _likely_role(name: str) -> str | None:
    """Guess the role of a column whose name is misspelled or follows another tool's convention."""
    bare = re.sub(r"[\W_]", "", name.lower())
    if role := next((role for role, stem in _STEMS.items() if re.search(stem, bare)), None):
        return role
    return next((_ROLES[word] for word in difflib.get_close_matches(bare, _ROLES, 1, cutoff=0.8)), None)
