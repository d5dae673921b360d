"""Loading the dataset that the `dataset.*` keys describe, as transitions that are ready for training."""

import hashlib
import logging
import math
import re
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path

import numpy as np

from border_hydra import supplied
from border_hydra.config.run import AgentConfig, ColumnsConfig, DatasetConfig, EnvConfig
from border_hydra.datasets.formats.array_file import check_self_contained
from border_hydra.datasets.formats.in_memory import InMemory
from border_hydra.datasets.formats.lerobot import is_lerobot_folder
from border_hydra.datasets.formats.minari_atari import check_frame_skip
from border_hydra.datasets.formats.minari_env import dataset_env
from border_hydra.datasets.formats.minari_reader import HDF5_FILE, MinariFolder, find_local, is_minari_folder
from border_hydra.datasets.formats.registry import FORMATS, data_files_in, format_names
from border_hydra.datasets.inferred_spaces import infer_spaces
from border_hydra.datasets.masks import held_actions, narrow_masks, with_masks
from border_hydra.datasets.moments import Moments
from border_hydra.datasets.tables.to_transitions import read_table
from border_hydra.datasets.transitions import Transitions, concatenate, row_slices
from border_hydra.envs.probe import registered_time_limit
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError, did_you_mean

log = logging.getLogger("border_hydra")

MINARI_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")
HOLDOUT_SEED = 0  # not the run's: every seed and every job of a sweep is judged on the same episodes
_FEWEST_TO_SPLIT = 50  # episodes, of which a fifth are the ten that an estimate needs
_PICTURES = 4096

Source = MinariFolder | Path | InMemory


@dataclass(frozen=True)
class DatasetInfo:
    """What a dataset's metadata records about its task."""

    env: EnvConfig | None
    spaces: Spaces | None
    reference: tuple[float, float] | None  # the returns that score 0 and 100


@dataclass(frozen=True)
class Dataset:
    """A loaded dataset, split into episodes for training and episodes that are held out."""

    train: Transitions
    held_out: Transitions | None
    spaces: Spaces
    fingerprint: str
    lacks: str | None = None  # why it can support no estimate
    _returns: dict[float, Moments] = field(default_factory=dict)

    @cached_property
    def obs_moments(self) -> Moments:
        obs = self.train.obs  # of many pictures, some show the range as well as all
        return Moments.of(
            self.train.select(slice(None, None, len(obs) // _PICTURES + 1)).obs if self.spaces.images else obs
        )

    @cached_property
    def largest_reward(self) -> float:
        return float(np.abs(self.train.reward).max())

    def rows_to_estimate_on(self, held_out: bool = True) -> Transitions:
        """Return the held-out rows, or all of a dataset that is new to the policy, or refuse."""
        if self.lacks:
            raise InputError(f"There can be no estimate, as {self.lacks}")
        if (data := self.held_out if held_out else self.train) is None:
            raise InputError(
                "The run holds no episodes out, and an estimate on those that it trains on would flatter it. "
                "Train with dataset.holdout=0.2, or give `estimate` new data with --dataset SOURCE."
            )
        return data

    def return_moments(self, gamma: float) -> Moments:
        """Return the moments of the training rows' discounted returns, cached for a pack's members."""
        if gamma not in self._returns:
            self._returns[gamma] = Moments.of(self.train.returns_to_go(gamma))
        return self._returns[gamma]


def describe_dataset(config: DatasetConfig, trust: bool, *, want_env: bool = True) -> DatasetInfo:
    """Read the dataset's metadata, taking each item from the first source that has it.

    No transition is read. Pass `want_env=False` when the run has an `env.id`, so that the dataset's unused
    environment needs no trust.
    """
    check_trusted_files(config, trust)
    folders = [source for source in _find_sources(config) if isinstance(source, MinariFolder)]
    env = _first_env(folders, trust) if want_env else None
    return DatasetInfo(env, _recorded_spaces(folders), _reference(config, folders))


def check_trusted_files(config: DatasetConfig, trust: bool) -> None:
    """Unless the user trusts the dataset, refuse an HDF5 file that would read other files."""
    for source in () if trust else _find_sources(config):
        path = source.path / HDF5_FILE if isinstance(source, MinariFolder) else source
        if isinstance(path, Path) and path.is_file():
            check_self_contained(path)


def load_dataset(
    config: DatasetConfig,
    spaces: Spaces | None,
    env: EnvConfig | None = None,
    agent: AgentConfig | None = None,
) -> Dataset:
    """Read, check and split the dataset. `env` gives the time limit for a file that marks no timeouts."""
    sources, agent = _find_sources(config), agent or AgentConfig()
    spaces = spaces or spaces_without_env(config, agent)
    if config.columns != ColumnsConfig() and all(isinstance(source, MinariFolder) for source in sources):
        log.info("dataset.columns has no effect: a Minari dataset names its own.")
    parts, lacking = map(
        list, zip(*(_read(s, config, spaces, env, agent.clones) for s in sources), strict=True)
    )
    whole, lacks = concatenate(parts, spaces), next(filter(None, lacking), None)
    fingerprint = _fingerprint(whole)
    _rescale_rewards(whole.reward, config)
    share = config.holdout
    if share is None:
        estimable = not (lacks or spaces.images or (env and env.id)) and len(whole.starts) >= _FEWEST_TO_SPLIT
        share = 0.2 if estimable else 0.05 if agent.clones and len(whole.starts) > 1 else 0.0
    train, held_out = _hold_out(whole, share)
    return _with_narrowed_masks(Dataset(train, held_out, spaces, fingerprint, lacks))


def restrict_to_dataset_actions(dataset: Dataset) -> Dataset:
    """Return the dataset with spaces and masks that forbid the discrete actions absent from it."""
    held = held_actions(dataset.train, dataset.spaces)
    return _with_narrowed_masks(replace(dataset, spaces=dataset.spaces.replace(held=held)))


def _with_narrowed_masks(dataset: Dataset) -> Dataset:
    if not dataset.spaces.held:
        return dataset
    train, held_out = dataset.train, dataset.held_out
    return replace(
        dataset,
        train=narrow_masks(train, dataset.spaces),
        held_out=held_out and narrow_masks(held_out, dataset.spaces),
    )


def _find_sources(config: DatasetConfig) -> list[Source]:
    names = [config.source] if isinstance(config.source, str) else list(config.source or ())
    if not names or not all(names):
        raise InputError("dataset.source is empty. Give a Minari id, a folder or a file.")
    try:
        return [_find_source(name) for name in names]
    except OSError as error:
        raise InputError(f"dataset.source cannot be opened: {error}.") from error


def _find_source(name: str) -> Source:
    """Work out whether a `dataset.source` is data in memory, a file, a folder or a Minari id."""
    if supplied.is_supplied(name):
        return InMemory(name, supplied.find("dataset", name))
    path = Path(name).expanduser()
    if path.name in (HDF5_FILE, "metadata.json") and is_minari_folder(path.parent):
        return MinariFolder(path.parent)
    if path.is_file():
        return path
    for folder in (path / "data", path):
        if is_minari_folder(folder):
            return MinariFolder(folder)
    if path.is_dir():
        if is_lerobot_folder(path) or data_files_in(path):
            return path
        joinable = format_names([each for each in FORMATS if each.in_folders])
        others = format_names([each for each in FORMATS if not each.in_folders])
        raise InputError(
            f"dataset.source={name} is a folder with no data/metadata.json, as Minari's have, and no "
            f"{joinable} file. Name {others} files one by one: dataset.source=[A,B,...]. "
            "`border-hydra collect` makes a dataset from a run."
        )
    if MINARI_ID.fullmatch(name):
        return find_local(name)
    nearest = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
    raise InputError(
        f"dataset.source={name} does not exist.{nearest} Give a data file, a folder or a Minari id (NAME-v0)."
    )


def _first_env(folders: list[MinariFolder], trust: bool) -> EnvConfig | None:
    for folder in folders:
        with folder.reporting_damage():
            if env := dataset_env(folder.metadata, folder.metadata_path, trust):
                return env
    return None


def _recorded_spaces(folders: list[MinariFolder]) -> Spaces | None:
    return next((Spaces(*pair) for folder in folders if (pair := folder.gym_spaces())), None)


def spaces_without_env(config: DatasetConfig, agent: AgentConfig, compact: bool = False) -> Spaces:
    """Return the spaces that a Minari dataset records, or else infer them from the data."""
    sources = _find_sources(config)
    folders = [source for source in sources if isinstance(source, MinariFolder)]
    if recorded := _recorded_spaces(folders):
        return recorded
    if folders:
        raise InputError(f"{folders[0].metadata_path} records no spaces. Give the environment with env.id.")
    tables = [source for source in sources if not isinstance(source, MinariFolder)]
    return infer_spaces(tables, config, agent, compact)


def _reference(config: DatasetConfig, folders: list[MinariFolder]) -> tuple[float, float] | None:
    """Return the returns that score 0 and 100, from the config or else from Minari's metadata."""
    recorded = next((pair for folder in folders if (pair := folder.reference())), (None, None))
    low = recorded[0] if config.ref_min_score is None else config.ref_min_score
    high = recorded[1] if config.ref_max_score is None else config.ref_max_score
    if low is None and high is None:
        return None
    if low is None or high is None or not 0 < high - low < math.inf:
        raise InputError(
            f"The reference scores are {low} and {high}. Set dataset.ref_min_score and "
            "dataset.ref_max_score, the first below the second."
        )
    return low, high


def _read(
    source: Source, config: DatasetConfig, spaces: Spaces, env: EnvConfig | None, cloning: bool
) -> tuple[Transitions, str | None]:
    if isinstance(source, MinariFolder):
        if config.episode_ends not in (None, "guess"):
            raise InputError(f"{source.path} records how its episodes end. Remove dataset.episode_ends.")
        path, data, lacks = str(source.path), source.read(spaces), None
        if env is not None and env.id is not None:
            with source.reporting_damage():
                check_frame_skip(source.metadata, env, path)
    else:
        path, (data, lacks) = (
            str(source),
            read_table(source, config, spaces, lambda: _time_limit(env), cloning),
        )
    if spaces.actions.kind in ("continuous", "mixed"):
        outside = (data.action < spaces.action_low) | (data.action > spaces.action_high)
        if outside.any():
            count = np.count_nonzero(outside.any(axis=1))
            log.warning("%s: %d of %d actions are outside %s.", path, count, len(data), spaces.action)
    return with_masks(data, spaces, path) if spaces.masks else data, lacks


def _time_limit(config: EnvConfig | None) -> int | None:
    if config is None:
        return None
    limit = config.max_episode_steps
    if limit is None and config.id is not None and not _is_absent(config.id):
        limit = registered_time_limit(config)
    return math.ceil(limit / config.action_repeat) if limit else None


def _is_absent(env_id: str) -> bool:
    """Tell whether the environment came from Python, and has not been passed again."""
    return supplied.is_supplied(env_id) and not supplied.has("env")


def _fingerprint(data: Transitions) -> str:
    """Hash the content alone, so that a dataset may move or change format. CRC-32 keeps up with the disk."""
    sums = []
    for array in (
        data.obs,
        data.action,
        data.reward,
        data.next_obs,
        data.terminated,
        data.truncated,
        data.mask,
        data.next_mask,
    ):
        if array is not None:
            blocks = (np.ascontiguousarray(array[rows]).data for rows in row_slices(array))
            sums.append((array.shape, reduce(lambda crc, block: zlib.crc32(block, crc), blocks, 0)))
    return hashlib.sha256(repr(sums).encode()).hexdigest()[:32]


def _rescale_rewards(reward: np.ndarray, config: DatasetConfig) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        reward[:] = reward.astype(np.float64) * config.reward_scale + config.reward_shift
    if not np.isfinite(reward).all():
        raise InputError(
            f"dataset.reward_scale={config.reward_scale} and dataset.reward_shift={config.reward_shift} "
            "take rewards beyond float32. Choose smaller values."
        )


def _hold_out(data: Transitions, share: float) -> tuple[Transitions, Transitions | None]:
    """Split off a share of the episodes, at least one and never all."""
    if share == 0:
        return data, None
    lengths = np.diff(data.starts, append=len(data))
    if len(lengths) == 1:
        log.warning("dataset.holdout=%s holds nothing out: the dataset is a single episode.", share)
        return data, None
    count = min(max(1, round(share * len(lengths))), len(lengths) - 1)
    held = np.repeat(np.random.default_rng(HOLDOUT_SEED).permutation(len(lengths)) < count, lengths)
    data.truncated[:-1] |= held[1:] != held[:-1]  # between the stretches of a run with no end
    return data.select(~held), data.select(held)
