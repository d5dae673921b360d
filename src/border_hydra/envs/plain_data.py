"""Converts an environment's numbers, arrays, tensors and generators to what a checkpoint holds, and back."""

import copy
import sys
from collections import deque
from typing import Any

import numpy as np

SEQUENCES = {"list": list, "tuple": tuple, "set": set}
DEEPEST = 6


class NotData(Exception):
    """Raised for a value that is not saved, such as a function or a simulator, which a rebuild provides."""


def is_torch(value: Any, kind: str = "Tensor") -> bool:
    """Return whether the value is of that class of torch's, without importing torch for it."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, kind))


def encode(value: Any, depth: int = 0) -> Any:
    if depth > DEEPEST:
        raise NotData("such deep nesting")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {"kind": kind, "value": np.array(value).reshape(-1), "shape": list(value.shape)}
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, np.str_):  # as `rng.choice` gives
        return str(value)
    if type(value) is float:
        return {"kind": "float", "value": value.hex()}  # JSON has no infinity
    if isinstance(value, np.random.Generator):
        return {"kind": "generator", "value": encode(dict(value.bit_generator.state))}
    if isinstance(value, dict):
        return {"kind": "dict", "value": [[encode(part, depth + 1) for part in i] for i in value.items()]}
    if type(value) in (list, tuple, set, deque):
        items = [encode(item, depth + 1) for item in value]
        return {"kind": type(value).__name__, "value": items, "maxlen": getattr(value, "maxlen", None)}
    if is_torch(value, "Generator"):
        return {"kind": "torch_generator", "value": value.get_state().numpy(), "device": str(value.device)}
    if is_torch(value) and type(value).__name__ == "Tensor":
        try:
            return {"kind": "tensor", "value": encode(value.numpy(force=True)), "device": str(value.device)}
        except TypeError:  # NumPy has no such type or layout
            pass
    raise NotData(type(value).__name__)


def decode(state: Any, current: Any = None) -> Any:
    """Invert `encode`. `current` is the value that this replaces. A generator changes in place."""
    if not isinstance(state, dict):
        return state
    kind, value = state["kind"], state["value"]
    match kind:
        case "array":
            return np.array(value).reshape(state["shape"])
        case "scalar":
            return np.array(value)[0]
        case "float":
            return float.fromhex(value)
        case "generator":
            generator = current if isinstance(current, np.random.Generator) else np.random.default_rng(0)
            generator.bit_generator.state = decode(value)
            return generator
        case "dict":
            items = copy.copy(current) if isinstance(current, dict) else {}  # a defaultdict stays one
            items.clear()
            items.update({decode(key): decode(item) for key, item in value})
            return items
        case "deque":
            return deque((decode(item) for item in value), state["maxlen"])
        case "tensor" | "torch_generator":
            import torch

            device = getattr(current, "device", state["device"])
            if kind == "tensor":
                return torch.from_numpy(decode(value)).to(device)
            own = current if isinstance(current, torch.Generator) else torch.Generator(device)
            return own.set_state(torch.tensor(value))
    return SEQUENCES[kind](decode(item) for item in value)
