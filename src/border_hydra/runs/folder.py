"""Reads and writes a run folder's files. Reading imports no torch and runs no code that the files name."""

import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.config.trust import check_trusted, names_other_code, needs_trust, restrict_untrusted
from border_hydra.config.yaml_file import dump_yaml, read_yaml
from border_hydra.console import shell_path
from border_hydra.errors import InputError, machine_cause
from border_hydra.runs import migrate
from border_hydra.runs.atomic import backup_path, replace_folder, write_atomic

if TYPE_CHECKING:
    from border_hydra.envs.spaces import Spaces

MANIFEST = "sweep.json"  # what makes a folder a sweep's
_STAGED_CONFIG = ".config.yaml.staged"


def new_output_dir(label: str) -> Path:
    """Make a folder under outputs/ that no other run has, even one started in the same second."""
    now = datetime.now()
    day = Path("outputs") / f"{now:%Y-%m-%d}"
    name = f"{now:%H-%M-%S}_" + re.sub(r"[^\w.-]+", "-", label)[:60]
    path, attempts = day / name, itertools.count(2)
    try:
        day.mkdir(parents=True, exist_ok=True)
        while True:
            with suppress(FileExistsError):
                path.mkdir()
                return path.resolve()
            path = day / f"{name}_{next(attempts)}"
    except OSError as error:
        raise InputError(
            f"Cannot make a folder in {day.resolve()}: {error.strerror}. Choose one with hydra.run.dir=DIR."
        ) from error


def check_not_within_a_save(path: Path) -> None:
    """Refuse a path inside a run's best/, last/ or checkpoints/, which its saves move as it trains."""
    path = path.resolve()
    for folder in (path, *path.parents):
        if folder.name in ("best", "last", "checkpoints") and (folder.parent / "spaces.json").exists():
            raise InputError(
                f"{folder} is where the run in {folder.parent} saves. Choose a folder outside it."
            )


class RunFolder:
    """Reads and writes the config, summary, spaces and weights of one run."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    def holds_run(self) -> bool:
        return (self.path / "config.yaml").is_file()

    def has_environment(self) -> bool:
        return bool((self._read_config().get("env") or {}).get("id"))

    def job_dir(self) -> Path:
        """Return the folder of the job that made the run. For a seed of `n_seeds`, that is the parent."""
        path = Path(os.path.abspath(self.path))
        return path.parent if path.name.startswith("seed-") and RunFolder(path.parent).holds_run() else path

    def check_unused(self) -> None:
        """Refuse a folder that a new run cannot have."""
        if self.holds_run():
            raise InputError(
                f"{self.path} already holds a run. Choose another hydra.run.dir, "
                f"or continue that run: {self.command('resume')}"
            )
        if (self.path / MANIFEST).exists():
            raise InputError(f"{self.path} already holds a sweep. Choose another hydra.run.dir.")
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give hydra.run.dir a folder.")
        check_not_within_a_save(self.path)

    def command(self, name: str) -> str:
        """Return the `border-hydra` command `name` for this folder, ready to paste into a shell."""
        return f"border-hydra {name} {shell_path(self.path)}{' --trust' if self.needs_trust() else ''}"

    def needs_trust(self) -> bool:
        try:
            return needs_trust(self._read_config())
        except InputError:  # the command will say what is wrong
            return False

    def read_config(self, trust: bool = False, only: Collection[str] | None = None) -> dict[str, Any]:
        """Return the config. Without `trust`, refuse one that names other people's code.

        If less than a whole run will be built from it, `only` names the sections that need checking.
        """
        raw, file = self._read_config(), self.path / "config.yaml"
        if trust:
            add_config_dirs(self.config_dirs())
        elif only is not None:
            return restrict_untrusted(raw, only, file)
        check_trusted(raw, file, trust)
        return raw

    def read_config_like(self, live: dict[str, Any]) -> dict[str, Any]:
        """Return the config, allowing it to name the same code as `live`, the user's own config."""
        raw = self._read_config()
        return self.read_config() if names_other_code(raw, live) else raw

    def _read_config(self) -> dict[str, Any]:
        file = self.path / "config.yaml"
        if not self.holds_run():
            raise self._not_a_run()
        self.read_summary()  # refuses a newer format before its keys can cause a stranger error
        raw = read_yaml(file)
        if not isinstance(raw, dict) or not isinstance(raw.get("agent"), dict):
            raise InputError(f"{file} is not a run's config: it has no `agent` section.")
        return migrate.config(raw, file)

    def config_dirs(self) -> list[Path]:
        """Return the run's `--config-dir` folders that still exist."""
        return [path for path in map(Path, self.job_summary().get("config_dirs", [])) if path.is_dir()]

    def job_summary(self) -> dict[str, Any]:
        """Return the summary. The folder of a job with `n_seeds` has none, and gives its first seed's."""
        return self.read_summary() or RunFolder(self._inner_run() or self.path).read_summary()

    def read_summary(self) -> dict[str, Any]:
        """Return the summary, which is empty for a run that has not begun."""
        file = self.path / "summary.json"
        if not file.exists():
            return {}
        summary = _read_json(file)
        version = summary.get("format_version")
        if not isinstance(version, int):
            raise InputError(f"{file} has no format_version, so it is not a run's summary.")
        migrate.check_format(file, version)
        return migrate.summary(summary)

    def read_spaces(self) -> "Spaces":
        from border_hydra.envs.spaces import Spaces

        return Spaces.from_json(migrate.spaces(self.stored_spaces(), self._read_config))

    def stored_spaces(self) -> dict[str, Any]:
        """Return the content of spaces.json without migrating it."""
        file = self.path / "spaces.json"
        if not file.exists():
            raise self._missing("spaces.json")
        return _read_json(file)

    def weights_dir(self, name: str) -> Path:
        """Return the folder that holds the "best" or the "last" weights, refusing a run that has none."""
        if name not in ("best", "last"):
            raise InputError(f"weights={name!r} is unknown. Use 'best' or 'last'.")
        # A run that was never evaluated has one set of weights, which is then also its best.
        for candidate in (name, "last"):
            for folder in (self.path / candidate, backup_path(self.path / candidate)):
                if folder.is_dir():
                    return folder
        raise self._missing(f"{name}/ weights")

    def write_config(self, raw: dict[str, Any]) -> None:
        self._write("config.yaml", dump_yaml(migrate.stamped(raw)))

    def stage_config(self, raw: dict[str, Any]) -> None:
        """Write the config under a hidden name, for `adopt_staged_config` to put in place.

        A pack stages all its members' configs first, so that a kill cannot leave only some of them changed.
        """
        self._write(_STAGED_CONFIG, dump_yaml(migrate.stamped(raw)))

    def adopt_staged_config(self) -> None:
        if (self.path / _STAGED_CONFIG).exists():
            (self.path / _STAGED_CONFIG).replace(self.path / "config.yaml")

    def write_spaces(self, spaces: "Spaces") -> None:
        self._write("spaces.json", json.dumps(migrate.stamped(spaces.to_json())) + "\n")

    def write_summary(self, fields: dict[str, Any]) -> None:
        self._write("summary.json", json.dumps(migrate.stamped(fields), indent=2) + "\n")

    def write_weights(self, name: str, write: Callable[[Path], None], own: Collection[str] = ()) -> None:
        replace_folder(self.path / name, write, own)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other writers. The system drops the lock if the process dies."""
        import filelock

        lock = filelock.FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.2)  # longer than `in_use` holds it
        except filelock.Timeout as error:
            raise InputError(
                f"Another process is training in {self.path}. Wait for it or stop it."
            ) from error
        except OSError as error:
            if machine_cause(error):
                raise
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()

    def in_use(self) -> bool | None:
        """Return whether a process holds the lock, or None if that is unknown. This needs no write access."""
        if sys.platform == "win32":
            return None
        import fcntl

        try:
            with open(self.path / ".lock", "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError as error:
            return False if isinstance(error, FileNotFoundError) else None
        return False

    def _write(self, name: str, text: str) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomic(self.path / name, text)

    def _missing(self, what: str) -> InputError:
        if not self.holds_run() or self._inner_run():
            return self._not_a_run()
        return InputError(f"{self.path} has no {what}: the run has not saved any.")

    def _inner_run(self) -> Path | None:
        return min((file.parent for file in self.path.glob("*/summary.json")), default=None)

    def _not_a_run(self) -> InputError:
        if not self.path.is_dir():
            return InputError(f"{self.path} is not a folder. Give a run folder, such as one under outputs/.")
        if inner := self._inner_run():
            return InputError(f"{self.path} holds several runs. Give one of them, such as {inner}.")
        return InputError(f"{self.path} is not a run folder: it has no config.yaml.")


def _read_json(file: Path) -> dict[str, Any]:
    try:
        data = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{file} cannot be read: {error}.") from error
    if not isinstance(data, dict):
        raise InputError(f"{file} is damaged: it should hold a JSON object.")
    return data
