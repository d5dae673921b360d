"""Reading HDF5 and NPZ files, whose arrays may be nested in groups."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from border_hydra.config.trust import trust_error
from border_hydra.datasets.tables.table import Table
from border_hydra.errors import InputError, require


@contextmanager
def open_hdf5(path: Path) -> Iterator[Table]:
    h5py = require("h5py", "datasets", f"Reading {path}")
    with _reporting_damage(path), h5py.File(path, "r") as file:
        yield _hdf5_table(file, path)


@contextmanager
def open_npz(path: Path) -> Iterator[Table]:
    with _reporting_damage(path), path.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
        yield _npz_table(archive, _tree(archive.files), path, "")


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as an HDF5 or NPZ file: {error}. Check dataset.source, or fetch the file "
            "again. A text table's name must end in .csv, .tsv or .txt."
        ) from error


def check_self_contained(path: Path) -> None:
    """Refuse an HDF5 file that holds anything but groups and arrays stored within it."""
    if not find_spec("h5py"):  # then nothing can read it
        return
    import h5py

    def elsewhere(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink | h5py.SoftLink):
            return name
        node = isinstance(link, h5py.HardLink) and h5py.h5o.open(file.id, name.encode())
        if isinstance(node, h5py.h5d.DatasetID):
            storage = node.get_create_plist()
            if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
                return name
        return None

    try:
        file = h5py.File(path, "r")
    except OSError:  # it is of another kind, or damaged, which reading reports
        return
    try:
        with file:
            name = file.visititems_links(elsewhere)
    except (OSError, RuntimeError, KeyError, SystemError) as error:
        raise InputError(f"{path} is damaged: {error.__cause__ or error}. Fetch the file again.") from error
    if name:
        raise trust_error(f"takes {name} from another file, by an external link or external storage", path)


def _hdf5_table(group: Any, path: Path) -> Table:
    def groups() -> dict[str, Table]:
        return {key: _hdf5_table(node, path) for key, node in group.items() if hasattr(node, "keys")}

    where = _where(path, group.name.strip("/"))
    return Table(
        where, list(group), lambda name, _: _hdf5_values(group.get(name)), arrays=True, groups=groups
    )


def _hdf5_values(node: Any) -> Any:
    """Read a node's text at once, but leave numbers unread, so that they can be read a block at a time."""
    if hasattr(node, "keys"):
        return {key: _hdf5_values(node.get(key)) for key in node}
    dtype = getattr(node, "dtype", np.dtype(float))
    varying_text = (dtype.metadata or {}).get("vlen") in (str, bytes)
    return np.array(node[()], bytes) if varying_text or dtype.kind == "S" else node


def _tree(keys: list[str]) -> dict[str, Any]:
    """Turn keys such as a/b into nested dictionaries, with None for each array."""
    below: dict[str, list[str]] = {}
    for key in keys:
        head, _, rest = key.partition("/")
        below.setdefault(head, []).append(rest)
    return {head: None if "" in rests else _tree(rests) for head, rests in below.items()}


def _npz_table(archive: Any, tree: dict[str, Any], path: Path, above: str) -> Table:
    def groups() -> dict[str, Table]:
        return {key: _npz_table(archive, node, path, f"{above}{key}/") for key, node in tree.items() if node}

    def read(name: str, _: bool) -> Any:
        return _npz_values(archive, tree[name], above + name, path)

    return Table(_where(path, above.strip("/")), list(tree), read, arrays=True, groups=groups)


def _npz_values(archive: Any, node: dict[str, Any] | None, name: str, path: Path) -> Any:
    if node:
        return {key: _npz_values(archive, part, f"{name}/{key}", path) for key, part in node.items()}
    try:
        return archive[name]
    except ValueError as error:
        raise InputError(
            f"{path}: column '{name}' is not a plain array, and objects are never unpickled. "
            f"Save it as an array of numbers, or a dictionary as one array '{name}/KEY' for each key."
        ) from error


def _where(path: Path, group: str) -> str:
    return f"{path}, group {group}" if group else str(path)
