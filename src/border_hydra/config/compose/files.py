"""Reads config files for Hydra, within the YAML limits and with errors that give the line."""

import re
from pathlib import Path

from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from border_hydra.config.compose.folders import CONF_DIR
from border_hydra.config.compose.hydra_private import FileConfigSource
from border_hydra.config.yaml_file import read_text, read_yaml
from border_hydra.errors import InputError

_HIDDEN = "__built_in"  # a suffix that names a built-in option even if a user's file hides it


class CheckedFileSource(FileConfigSource):
    """Replaces Hydra's source for a folder of config files, and reads them with `read_yaml`."""

    def is_config(self, config_path: str) -> bool:
        name = config_path.removesuffix(".yaml")
        if Path(self.path) != CONF_DIR and "/" not in name and (CONF_DIR / f"{name}.yaml").exists():
            return False  # a user's options hide ours, but the config.yaml of their own app does not
        return self._file(config_path).is_file()

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._file(config_path)
        data = read_yaml(path)
        if not isinstance(data, dict | list | None):
            raise InputError(f"{path} holds a single value. A config file holds keys and values.")
        is_option = "/" in config_path and (CONF_DIR / config_path).parent.is_dir()
        if not data and is_option and Path(self.path) != CONF_DIR and path.stem not in ("none", "null"):
            raise InputError(
                f"{path} is empty, so choosing it would choose nothing. Write its keys, and save it."
            )
        hides = Path(self.path) != CONF_DIR and (CONF_DIR / path.relative_to(self.path)).is_file()
        if hides and isinstance(data, dict) and isinstance(data.get("defaults"), list):
            data["defaults"] = [path.stem + _HIDDEN if e == path.stem else e for e in data["defaults"]]
        # Hydra sees `# @package` on the first line alone, and a preset is meaningless without it.
        comments = re.match(r"(?:\s*#.*)*", read_text(path))
        packages = re.findall(r"#\s*@package\s+(\S+)", comments[0] if comments else "")
        implied = "_global_" if config_path.startswith("experiment/") else None
        return ConfigResult(
            config=OmegaConf.create({} if data is None else data),
            path=f"file://{self.path}",
            provider=self.provider,
            header={"package": packages[-1] if packages else implied},
        )

    def _file(self, config_path: str) -> Path:
        name = config_path.removesuffix(".yaml")
        if Path(self.path) == CONF_DIR:
            name = name.removesuffix(_HIDDEN)
        return Path(self.path, f"{name}.yaml")
