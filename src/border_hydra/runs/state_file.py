"""Stores a nested state of JSON values and arrays as one checksummed safetensors file.

The tree is JSON in the file's metadata, with a reference in each array's place. The last tensor, `checksum`,
is the CRC-32 of every byte before it. The file is written here, as a stream, because the safetensors
package neither checksums nor writes to a file that the caller can flush.
"""

import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from border_hydra.runs.atomic import replacing

State = dict[str, Any]

_CODES = {"bool": "BOOL"} | {
    f"{name}{bits}": f"{name[0].upper()}{bits}"
    for name, sizes in (("float", (16, 32, 64)), ("int", (8, 16, 32, 64)), ("uint", (8, 16, 32, 64)))
    for bits in sizes
}
_DTYPES = {code: name for name, code in _CODES.items()}


class DamagedFileError(ValueError):
    pass


def _split(node: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return the tree as JSON values, moving each array into `arrays` and leaving a reference to it."""
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, dict) and all(isinstance(name, str) for name in node):
        return {name: _split(value, f"{key}/{name}", arrays) for name, value in node.items()}
    if isinstance(node, dict) and all(isinstance(name, int) for name in node):  # as schedulers have
        return {"$numbered": [[name, _split(value, f"{key}/{name}", arrays)] for name, value in node.items()]}
    if isinstance(node, list | tuple):
        return [_split(value, f"{key}/{i}", arrays) for i, value in enumerate(node)]
    if isinstance(node, np.generic):
        return node.item()
    is_tensor = hasattr(node, "detach")
    array = node.detach().cpu().numpy() if is_tensor else node
    if not isinstance(array, np.ndarray) or array.dtype.name not in _CODES:
        raise TypeError(
            f"A checkpoint cannot hold the {type(node).__name__} at {key}: "
            "use numbers, text, arrays, tensors, lists and dictionaries with text keys."
        )
    name = f"{len(arrays)}{key}"
    arrays[name] = array
    return {"$tensor" if is_tensor else "$array": name}


def _join(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Undo `_split`."""
    if isinstance(node, list):
        return [_join(value, arrays) for value in node]
    if not isinstance(node, dict):
        return node
    if "$numbered" in node:
        return {name: _join(value, arrays) for name, value in node["$numbered"]}
    if "$array" in node:
        return arrays[node["$array"]]
    if "$tensor" in node:
        import torch

        return torch.tensor(arrays[node["$tensor"]])
    return {name: _join(value, arrays) for name, value in node.items()}


def _checksum(chunks: list[Any]) -> bytes:
    crc = 0
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
    return struct.pack("<I", crc)


def check_storable(state: Any, name: str) -> None:
    """Raise the `TypeError` that saving this state would raise."""
    _split(state, name, {})


def write_state(path: Path, state: State) -> None:
    arrays: dict[str, np.ndarray] = {}
    header: dict[str, Any] = {"__metadata__": {"state": json.dumps(_split(state, "", arrays))}}
    chunks: list[Any] = []
    offset = 0
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].itemsize):  # keeps each aligned
        span = [offset, offset + array.nbytes]
        header[name] = {"dtype": _CODES[array.dtype.name], "shape": array.shape, "data_offsets": span}
        chunks.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        offset += array.nbytes
    header["checksum"] = {"dtype": "U8", "shape": [4], "data_offsets": [offset, offset + 4]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    chunks.insert(0, struct.pack("<Q", len(text)) + text)
    with replacing(path) as file, ThreadPoolExecutor(1) as pool:
        checksum = pool.submit(_checksum, chunks)  # both release the interpreter's lock, so they overlap
        file.writelines(chunks)
        file.write(checksum.result())


def read_state(path: Path) -> State:
    """Read a state and verify its checksum. Its arrays are read-only views of the file."""
    try:
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        if _checksum([data[:-4].data]) != data[-4:].tobytes():
            raise ValueError("its checksum does not match")
        start = 8 + struct.unpack("<Q", data[:8].tobytes())[0]
        header = json.loads(data[8:start].tobytes())
        tree = json.loads(header.pop("__metadata__")["state"])
        arrays = {}
        for name, entry in header.items():
            low, high = entry["data_offsets"]
            flat = data[start + low : start + high].view(_DTYPES[entry["dtype"]])
            arrays[name] = flat.reshape(entry["shape"])
        state: State = _join(tree, arrays)
    except (OSError, ValueError, KeyError, TypeError, struct.error) as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from error
    return state
