"""Extends Hydra's config loader with this project's rules, so that single runs and sweeps compose alike."""

import os
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict

from border_hydra.config.compose.files import CheckedFileSource
from border_hydra.config.compose.folders import CONF_DIR
from border_hydra.config.compose.hydra_private import (
    Layer,
    Loader,
    main_search_path,
    override_dirname,
    raised_by_env_copy,
)
from border_hydra.config.compose.implications import clear_replaced_values, set_default_env
from border_hydra.config.compose.overrides import key_of, normalize_overrides, parse_override
from border_hydra.config.compose.raw import as_written, escaped
from border_hydra.config.yaml_file import empty_keys
from border_hydra.errors import InputError, did_you_mean

_PRESET_GROUPS = ("agent", "experiment", "search", "debug")
_NO_CHOICE = ("experiment=null", "search=null", "debug=null")
_BUILT_IN = (f"file://{CONF_DIR}", "pkg://border_hydra.conf")
_LIST_ITEM = re.compile(r"~([^=]+)\.([0-9]+)")

Keys = tuple[str, ...]  # a key and those above it


class ProjectLoader(Loader):
    """Composes configs as Hydra does, with a few rules added.

    Any key can be set without `+`, a user's own option wins over the agent's file, and an override clears the
    inherited values that it replaces.
    """

    def __init__(self, config_dirs: Sequence[Path] = (), search_path: ConfigSearchPath | None = None) -> None:
        """Search conf/ and the user's folders, or else the `search_path` of the user's own Hydra app."""
        own = search_path or main_search_path(CONF_DIR)
        for folder in config_dirs:
            own.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="main"))
        super().__init__(own)
        if search_path is None:
            self.replace_file_sources(CheckedFileSource)
        # The keys that the user set in the latest composition, in their files or in overrides.
        self.set_by_user: set[str] = set()
        self._groups: dict[tuple[str, ...], bool] = {}
        # The merged files for each choice of options. Unpickling is seven times as fast as a deep copy.
        self._merged_files: dict[tuple[str | None, ...], bytes] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cache, since launchers pickle the loader with every job."""
        return vars(self) | {"_merged_files": {}}

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        load = partial(super().load_configuration, config_name)
        flags = run_mode, from_shell, validate_sweep_overrides
        return self._load_with_rules(config_name, overrides, run_mode, lambda given: load(given, *flags))

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """Compose one job of a sweep as Hydra does, without merging the same files again for every job."""
        name = master_config.hydra.job.config_name
        overrides = as_written(master_config.hydra.overrides.hydra) + sweep_overrides
        cfg = self._load_with_rules(name, overrides, RunMode.RUN, partial(self._load_cached, name))
        OmegaConf.copy_cache(master_config, cfg)  # so that `${now:...}` is the sweep's
        return cfg

    def _load_cached(self, config_name: str | None, overrides: list[str]) -> DictConfig:
        """Merge the files once for each choice of options, and set the job's keys in a copy of that."""
        parsed = [parse_override(override) for override in overrides]
        path = [override for override in overrides if key_of(override) == "hydra.searchpath"]
        # `hydra={...}` can set any of Hydra's keys, so then all must keep their order.
        ordered = any(override.key_or_group == "hydra" for override in parsed)
        keys = [] if ordered else [override for override in parsed if self._only_sets_key(override, path)]
        rest = [text for text, override in zip(overrides, parsed, strict=True) if override not in keys]
        cache_key = (config_name, os.getcwd(), self.cache_key(), *rest)
        if cache_key not in self._merged_files:
            import cloudpickle  # for the classes of structured configs, which may be local

            cfg = super().load_configuration(config_name, rest, RunMode.RUN)
            self._merged_files[cache_key] = cloudpickle.dumps((cfg, self.set_by_user))
        cfg, self.set_by_user = pickle.loads(self._merged_files[cache_key])
        self.set_keys(cfg, keys)
        if any(override.is_hydra_override() for override in keys):
            cfg.hydra.overrides.hydra = [each.input_line for each in parsed if each.is_hydra_override()]
        return cfg

    def _only_sets_key(self, override: Override, search_path: list[str]) -> bool:
        """Return whether an override can be applied after the files are merged, with the same result."""
        key = override.key_or_group
        if override.is_sweep_override() or override.package is not None:
            return False
        if override.is_hydra_override():  # Hydra acts on some of its own keys as it composes
            return f"{key}.".startswith("hydra.sweep.")
        return isinstance(override.value(), dict) or not self.is_group(key, search_path)

    def _load_with_rules(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        load: Callable[[list[str]], DictConfig],
    ) -> DictConfig:
        """Rewrite and check the overrides, compose them with `load`, and adjust the result."""
        overrides = normalize_overrides(overrides, sweep=run_mode == RunMode.MULTIRUN)
        overrides = [override for override in overrides if override.lstrip("+") not in _NO_CHOICE]
        for override in overrides:
            self._check_choice(override)
        removals = [match for match in map(_LIST_ITEM.fullmatch, overrides) if match]
        given = [override for override in overrides if not _LIST_ITEM.fullmatch(override)]
        given = self.rewrite_overrides(given, run_mode) if config_name else given
        try:
            cfg = load(given)
        except RecursionError:
            raise InputError(
                "Config files list each other in their defaults without end. Your options hide the built-in "
                "ones of the same name, in the built-in files' defaults too: rename yours."
            ) from None
        except KeyError as error:
            if not raised_by_env_copy(error):
                raise
            raise InputError(
                f"hydra.job.env_copy names {error.args[0]}, which is not set. Export it, or leave it out."
            ) from None
        for removal in removals:
            _remove_item(cfg, removal)
        # Sweepers and folder names get the overrides as the user wrote them.
        task = [parsed for parsed in map(parse_override, overrides) if not parsed.is_hydra_override()]
        cfg.hydra.overrides.task = [parsed.input_line for parsed in task]
        cfg.hydra.job.override_dirname = override_dirname(cfg, task)
        if config_name:
            self.postprocess(cfg, {key_of(override) for override in overrides})
        self.set_by_user |= _leaves({parsed.key_or_group: parsed.value() for parsed in task})
        if run_mode == RunMode.RUN:
            _fill_variables(cfg.hydra.job.env_set)
        return cfg

    def is_group(self, key: str, search_path: Sequence[str] = ()) -> bool:
        """Return whether `key` is a config group. `search_path` holds any `hydra.searchpath` override."""
        if (asked := (key, *search_path)) not in self._groups:
            added = search_path and self.get_group_options(key, None, overrides=list(search_path))
            self._groups[asked] = "." not in key and (self.has_group(key) or bool(added))
        return self._groups[asked]

    def cache_key(self) -> str:
        """Return any state, besides the files, that the result of `arrange` depends on."""
        return ""

    def rewrite_overrides(self, overrides: list[str], run_mode: RunMode) -> list[str]:
        """Return the overrides that Hydra's own loader is given in place of the user's."""
        return [self._with_force_add(override) for override in overrides]

    def postprocess(self, cfg: DictConfig, given: set[str]) -> None:
        """Adjust the composed config in place. `given` are the keys that the overrides set."""
        clear_replaced_values(cfg, given, self.set_by_user)
        if "env.id" not in given:
            set_default_env(cfg)

    def arrange(self, layers: list[Layer]) -> list[Layer]:
        """Move the user's own options after the agent's file, whose rate and budget would hide theirs."""
        last = max((index for index, layer in enumerate(layers) if _group(layer) == "agent"), default=-1)
        early, late = layers[: last + 1], layers[last + 1 :]
        layers = [*sorted(early, key=_is_users_option), *late]
        self.set_by_user = set()
        for index, layer in enumerate(layers):
            if _is_users(layer):
                _drop_empty_headings(layer, layers[:index])
                self.set_by_user |= _leaves(as_written(layer.config))
        return layers

    def _with_force_add(self, override: str) -> str:
        """Let any key be set without `+`: the schema, not the YAML files, decides which keys exist."""
        key = key_of(override)
        if override.startswith("~") or "@" in key:
            return override
        if key.startswith("hydra") and not key.startswith(("hydra.job.env_set.", "hydra.callbacks.")):
            return override
        if self.is_group(key):  # the built-in groups all have their place in the defaults list
            return override.lstrip("+") if (CONF_DIR / key).is_dir() else override
        return f"++{override.lstrip('+')}"

    def _check_choice(self, override: str) -> None:
        """Refuse an override that chooses an option which its group does not have."""
        parsed, key = parse_override(override), key_of(override)
        if not self.is_group(key) or parsed.is_delete() or parsed.is_sweep_override():
            return
        value = parsed.value()
        if isinstance(value, dict):  # it sets the section's keys, and chooses no option
            return
        for choice in value if isinstance(value, list) else [value]:
            if "${" not in str(choice) and not self.has_option(key, str(choice)):
                options = self.get_group_options(key, ObjectType.CONFIG)
                field = {"env": "env.id", "dataset": "dataset.source"}.get(key) if choice else None
                other = f" For anything else, use {field}={choice}." if field else ""
                raise InputError(
                    f"{override} is not an option.{did_you_mean(str(choice), options)} "
                    f"The options for {key} are: {', '.join(options)}.{other}"
                )


def _remove_item(cfg: DictConfig, override: re.Match[str]) -> None:
    """Apply `~key.N`, which removes an item of a list. Hydra's own `~` crashes on that."""
    key, index = override.groups()
    items = OmegaConf.select(cfg, key)
    if isinstance(items, ListConfig) and int(index) < len(items):
        del items[int(index)]
    elif isinstance(items, DictConfig) and index in items:
        with open_dict(items):
            del items[index]
    else:
        raise InputError(f"Cannot apply {override[0]}: {key}={items} has no item {index}. Count from 0.")


def _fill_variables(env_set: DictConfig) -> None:
    """Resolve `env_set` now, since Hydra reads it from a copy that has only Hydra's own keys."""
    for name, text in as_written(env_set).items():
        if "hydra" not in text:
            env_set[name] = escaped(env_set[name])


def _group(layer: Layer) -> str:
    return layer.config_path.rpartition("/")[0].partition("/")[0]


def _is_users(layer: Layer) -> bool:
    return layer.source.startswith("file://") and layer.source not in _BUILT_IN


def _is_users_option(layer: Layer) -> bool:
    group = _group(layer)
    return _is_users(layer) and group not in (*_PRESET_GROUPS, "hydra", "") and (CONF_DIR / group).is_dir()


def _drop_empty_headings(layer: Layer, earlier: list[Layer]) -> None:
    """Drop each heading whose keys are all commented out. YAML reads it as null, which wipes the section."""
    file = Path(layer.source.removeprefix("file://"), f"{layer.config_path.removesuffix('.yaml')}.yaml")
    package = tuple(filter(None, layer.package.split(".")))
    empty = [(*package, *keys) for keys in empty_keys(file)]
    if not empty:
        return
    entries = (entry for other in earlier for entry in _entries(as_written(other.config)))
    sections = {keys for keys, value in entries if isinstance(value, dict)}
    for *above, name in filter(sections.__contains__, empty):
        parent = OmegaConf.select(layer.config, ".".join(above))
        if isinstance(parent, DictConfig):
            parent.pop(name, None)


def _leaves(data: Any) -> set[str]:
    return {".".join(keys) for keys, value in _entries(data) if not isinstance(value, dict)}


def _entries(data: Any, above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for name, value in data.items() if isinstance(data, dict) else ():
        yield (*above, str(name)), value
        yield from _entries(value, (*above, str(name)))
