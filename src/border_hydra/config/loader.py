"""Hydra's config loader with this project's rules, so that single runs and sweeps' jobs compose alike."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ResultDefault
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from border_hydra.config.folders import CONF_DIR
from border_hydra.config.overrides import apply_implications, key_of, normalize_overrides, parse_override
from border_hydra.config.yaml_file import read_text, read_yaml
from border_hydra.errors import InputError, did_you_mean

DEFAULT_ENV = "CartPole-v1"
_PRESET_GROUPS = ("agent", "experiment", "search", "debug")
_NO_CHOICE = ("experiment=null", "search=null", "debug=null")


class ProjectLoader(ConfigLoaderImpl):
    def __init__(self, config_dirs: Sequence[Path]) -> None:
        search_path = create_config_search_path(f"file://{CONF_DIR}")
        for folder in config_dirs:
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        super().__init__(search_path)
        self.repository.sources = [
            _CheckedFiles(source.provider, source.path) if source.scheme() == "file" else source
            for source in self.repository.sources
        ]

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        overrides = normalize_overrides(overrides, sweep=run_mode == RunMode.MULTIRUN)
        overrides = [override for override in overrides if override.lstrip("+") not in _NO_CHOICE]
        for override in overrides:
            self._check_choice(override)
        opened = [self._opened(override) for override in overrides] if config_name else overrides
        cfg = super().load_configuration(config_name, opened, run_mode, from_shell, validate_sweep_overrides)
        # Sweepers and folder names get the overrides as the user wrote them.
        cfg.hydra.overrides.task = [o for o in overrides if not parse_override(o).is_hydra_override()]
        given = {key_of(override) for override in overrides}
        with open_dict(cfg):
            apply_implications(cfg, given)
            unset = config_name and _is_null(cfg, "env", "id") and _is_null(cfg, "dataset", "source")
            if unset and "env.id" not in given and OmegaConf.is_dict(cfg.get("env")):
                cfg.env.id = DEFAULT_ENV
        return cfg

    def is_group(self, key: str) -> bool:
        return "." not in key and self.repository.group_exists(key)

    def _opened(self, override: str) -> str:
        """Let any key be set without `+`: the schema, not the YAML files, decides which keys exist."""
        key = key_of(override)
        if override.startswith("~") or key.startswith("hydra") or "@" in key:
            return override
        if self.is_group(key):  # the built-in groups all have their place in the defaults list
            return override.lstrip("+") if (CONF_DIR / key).is_dir() else override
        return f"++{override.lstrip('+')}"

    def _check_choice(self, override: str) -> None:
        parsed, key = parse_override(override), key_of(override)
        if not self.is_group(key) or parsed.is_delete() or parsed.is_sweep_override():
            return
        value, options = parsed.value(), self.get_group_options(key, ObjectType.CONFIG)
        for choice in value if isinstance(value, list) else [] if isinstance(value, dict) else [value]:
            if not self.repository.config_exists(f"{key}/{choice}"):
                field = {"env": "env.id", "dataset": "dataset.source"}.get(key) if choice else None
                other = f" For anything else, use {field}={choice}." if field else ""
                raise InputError(
                    f"{override} is not an option.{did_you_mean(str(choice), options)} "
                    f"The options for {key} are: {', '.join(options)}.{other}"
                )

    def _compose_config_from_defaults_list(self, defaults: list[ResultDefault], repo: Any) -> DictConfig:
        """Lay the user's own options after the agent's file, whose rate and budget would hide theirs."""
        groups = [(default.config_path or "").partition("/")[0] for default in defaults]
        last = max((index for index, group in enumerate(groups) if group == "agent"), default=-1)
        own = [
            default
            for default, group in zip(defaults[: last + 1], groups, strict=False)
            if group not in (*_PRESET_GROUPS, "hydra")
            and (CONF_DIR / group).is_dir()
            and not (CONF_DIR / f"{str(default.config_path).removesuffix('.yaml')}.yaml").exists()
        ]
        before = [default for default in defaults[: last + 1] if default not in own]
        return super()._compose_config_from_defaults_list([*before, *own, *defaults[last + 1 :]], repo)


def _is_null(cfg: DictConfig, section: str, key: str) -> bool:
    """Without resolving, since an interpolation may need what only a job has."""
    node = cfg.get(section)
    return not isinstance(node, DictConfig) or dict(node.items_ex(resolve=False)).get(key) is None


class _CheckedFiles(FileConfigSource):
    """Config files read within the YAML limits, in any encoding, with errors that give the line."""

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        data = read_yaml(path)
        if not isinstance(data, dict | list | None):
            raise InputError(f"{path} holds a single value. A config file holds keys and values.")
        # Hydra sees `# @package` on the first line alone, and a preset is meaningless without it.
        comments = re.match(r"(?:\s*#.*)*", read_text(path))
        directives = re.findall(r"#\s*@package\b.*", comments[0] if comments else "")
        header = self._get_header_dict("\n".join(directives))
        if header["package"] is None and config_path.startswith("experiment/"):
            header["package"] = "_global_"
        return ConfigResult(
            config=OmegaConf.create({} if data is None else data),
            path=f"file://{self.path}",
            provider=self.provider,
            header=header,
        )
