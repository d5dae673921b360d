"""Packs a run into a W&B artifact, and opens one by its address, as a run folder in the cache."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from border_hydra import machine
from border_hydra.config.compose.raw import Raw, value_at, with_value
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.runs.atomic import publish
from border_hydra.runs.folder import RunFolder

SCHEME = "wandb://"
_ADDRESS = re.compile(rf"{SCHEME}([^/:]+)/([^/:]+)/([\w.-]+)(?::([^/:]+))?", re.ASCII)
# The other fields hold this machine's paths, or the text of an error, which may quote anything.
_SHARED_FIELDS = (
    *("status", "seed", "opt_steps", "env_steps", "versions", "git_commit"),
    *("eval_return", "best_eval_return", "eval_normalized", "score_metric", "score", "best_score"),
)


@dataclass(frozen=True)
class Address:
    """Names an artifact. Its `alias` is a version, such as v3, or a word that W&B moves between versions."""

    entity: str
    project: str
    name: str
    alias: str

    @classmethod
    def parse(cls, text: str) -> "Address":
        if not (match := _ADDRESS.fullmatch(text)):
            raise InputError(
                f"{text} is not an artifact's address. Write {SCHEME}ENTITY/PROJECT/NAME:VERSION, where "
                "VERSION is one such as v3, or best or latest."
            )
        return cls(match[1], match[2], match[3], match[4] or "latest")

    def __str__(self) -> str:
        return SCHEME + self.in_wandb

    @property
    def in_wandb(self) -> str:
        """The name that W&B's client takes."""
        return f"{self.entity}/{self.project}/{self.name}:{self.alias}"

    @property
    def cached(self) -> Path:
        """The folder that this version is downloaded to. An alias never has one."""
        key = hashlib.sha256(f"{os.environ.get('WANDB_BASE_URL')} {self}".encode()).hexdigest()[:12]
        return machine.cache_folder() / "wandb" / f"{self.name}-{key}"


def is_address(run: Any) -> bool:
    return isinstance(run, str) and run.startswith(SCHEME)


def run_folder(run: str | Path) -> RunFolder:
    """Return the folder at this path, or the one that the artifact at this address is downloaded to."""
    if isinstance(run, Path) and run.parts[:1] == ("wandb:",):  # a Path has lost one of the slashes
        run = SCHEME + "/".join(run.parts[1:])
    return RunFolder(_fetch(Address.parse(str(run))).cached if is_address(run) else run)


def pin_init(raw: Raw, known: dict[str, str]) -> Raw:
    """Return the config with the version in place of an alias in `init.run`.

    `known` remembers the answers, so that configs which share it get the same version.
    """
    if not is_address(given := value_at(raw, "init.run")):
        return raw
    if given not in known:
        known[given] = str(_fetch(Address.parse(given)))
    return with_value(raw, "init.run", known[given])


def keep_pinned_init(asked: Raw, stored: Raw) -> Raw:
    """Return `asked` with the version that `stored` got, if its `init.run` is an alias of that artifact."""
    given, pinned = value_at(asked, "init.run"), value_at(stored, "init.run")
    if not (is_address(given) and is_address(pinned)):
        return asked
    address, version = Address.parse(given), Address.parse(pinned)
    is_its_alias = replace(address, alias=version.alias) == version and not re.match(r"v\d+$", address.alias)
    return with_value(asked, "init.run", pinned) if is_its_alias else asked


def pack(run: RunFolder, weight_files: Collection[str], into: Path) -> None:
    """Copy what a policy needs into a folder. Files that a user has put beside the weights stay behind."""
    for name in ("config.yaml", "spaces.json"):
        shutil.copyfile(run.path / name, into / name)
    summary = run.read_summary()
    RunFolder(into).write_summary({name: summary[name] for name in _SHARED_FIELDS if name in summary})
    for weights in ("best", "last"):
        for name in weight_files:
            if (file := run.path / weights / name).is_file():
                (into / weights).mkdir(exist_ok=True)
                shutil.copyfile(file, into / weights / name)


def _fetch(address: Address) -> Address:
    """Download the artifact unless the cache has it, and return its address with its version."""
    if address.cached.is_dir():
        return address
    from border_hydra.runs.trackers.wandb_download import find_model

    with find_model(address.in_wandb, str(address)) as artifact:
        found = replace(address, alias=artifact.version)
        if found != address:
            log.info("%s is %s.", address, found.alias)
        if not found.cached.is_dir():
            found.cached.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=found.cached.parent) as staging:
                artifact.download(Path(staging, "run"), skip_cache=True)
                try:
                    publish(Path(staging, "run"), found.cached)
                except OSError:
                    if not found.cached.is_dir():  # or another process has downloaded it meanwhile
                        raise
    return found
