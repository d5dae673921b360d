"""Holds every use of Hydra's private API. tests/config/test_private.py says what a new release has moved."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.override_parser.types import Override
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig

__all__ = ["Callbacks", "FileConfigSource", "Hydra", "Layer", "Loader", "StockLoader", "override_dirname"]

StockLoader = ConfigLoaderImpl


@dataclass
class Layer:
    """One entry of the defaults list, loaded and put in its package."""

    config_path: str  # such as optimizer/adam
    config: Any
    package: str = ""
    source: str = ""  # such as file:///home/me/conf


class Loader(ConfigLoaderImpl):
    """Extends Hydra's loader with hooks for how files are read, and in which order they are merged."""

    def arrange(self, layers: list[Layer]) -> list[Layer]:
        """Return the layers in the order in which to merge them. The overrides' keys are set afterwards."""
        return layers

    def replace_file_sources(self, make: Callable[[str, str], ConfigSource]) -> None:
        self.repository.sources = [
            make(source.provider, source.path) if source.scheme() == "file" else source
            for source in self.repository.sources
        ]

    def has_group(self, group: str) -> bool:
        return self.repository.group_exists(group)

    def has_option(self, group: str, option: str) -> bool:
        return self.repository.config_exists(f"{group}/{option}")

    def set_keys(self, cfg: DictConfig, overrides: Sequence[Override]) -> None:
        """Apply overrides that set keys and choose no group's option, which is the last step of composing."""
        self._apply_overrides_to_config(list(overrides), cfg)

    def _process_config_searchpath(self, config_name: str | None, parsed_overrides: Any, repo: Any) -> None:
        """Keep the replaced sources, which Hydra would make anew when it adds `hydra.searchpath`."""
        kept = {(source.provider, source.full_path()): source for source in repo.get_sources()}
        super()._process_config_searchpath(config_name, parsed_overrides, repo)
        repo.delegate.sources = [kept.get((new.provider, new.full_path()), new) for new in repo.get_sources()]

    def _compose_config_from_defaults_list(self, defaults: list[Any], repo: Any) -> DictConfig:
        layers = []
        for default in defaults:
            loaded = super()._load_single_config(default, repo)
            layers.append(Layer(default.config_path, loaded.config, default.package or "", loaded.path))
        arranged: list[Any] = self.arrange(layers)
        return super()._compose_config_from_defaults_list(arranged, repo)

    def _load_single_config(self, default: Any, repo: Any) -> Any:
        return default  # a Layer, which is loaded already


def main_search_path(folder: Path) -> ConfigSearchPath:
    """Return the search path of Hydra's own configs, this folder, and what plugins add."""
    return create_config_search_path(f"file://{folder}")


def recorded_search_path(sources: Iterable[Any]) -> ConfigSearchPath:
    """Rebuild the search path that `hydra.runtime.config_sources` describes."""
    path = ConfigSearchPathImpl()
    for source in sources:
        path.append(source.provider, f"{source.schema}://{source.path}")
    return path


def raised_by_env_copy(error: KeyError) -> bool:
    """Return whether Hydra raised the error on reading a variable that `hydra.job.env_copy` names."""
    calls = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    return calls[-2:] == ["_load_configuration_impl", "__getitem__"]


def override_dirname(cfg: DictConfig, overrides: Sequence[Override]) -> str:
    """Compute `hydra.job.override_dirname` for these overrides."""
    style = cfg.hydra.job.config.override_dirname
    return get_overrides_dirname(list(overrides), style.exclude_keys, style.item_sep, style.kv_sep)
