"""Reading a batched environment's arrays, tensors and infos as NumPy arrays, and giving it actions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from border_hydra.envs.plain_data import is_torch


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply the function to an array, or to each array in a dictionary or a tuple of them."""
    if isinstance(value, Mapping) or hasattr(value, "batch_dims"):  # or a TensorDict
        return {key: map_arrays(function, part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map_arrays(function, part) for part in value)
    return function(value)


def as_array(value: Any) -> np.ndarray:
    """Return an array or a tensor as an array, which may share its memory."""
    return value.numpy(force=True) if is_torch(value) else np.asarray(value)


def device_of(value: Any) -> Any:
    """Return the device of the first tensor in an observation, or None if it has none."""
    devices: list[Any] = []
    map_arrays(lambda part: devices.append(part.device) if is_torch(part) else None, value)
    return devices[0] if devices else None


def as_tensors(value: Any, device: Any) -> Any:
    import torch

    return map_arrays(lambda part: torch.from_numpy(part).to(device), value)


def numbers_in(info: Mapping[str, Any], key: str, count: int) -> np.ndarray | None:
    """Return a number for each copy from a batched info, with NaN for those that gave none; or None."""
    if info.get(key) is None:
        return None
    try:
        numbers = as_array(info[key]).astype(np.float64).reshape(count)
    except (TypeError, ValueError):
        return None
    given = info.get(f"_{key}")  # Gymnasium fills in the other rows
    return numbers if given is None else np.where(as_array(given), numbers, np.nan)
