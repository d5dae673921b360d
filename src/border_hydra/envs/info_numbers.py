"""The numbers that an agent asks for from each step's info, and their sums over an episode."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from border_hydra.errors import InputError, did_you_mean


def as_number(value: Any) -> float | None:
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def declared_numbers(info: Mapping[str, Any] | None, keys: Mapping[str, str], env: str | None) -> list[float]:
    """Return the number at each of the keys, in one step's info."""
    info, numbers = info or {}, []
    for key in keys.values():
        if isinstance(value := info.get(key), str) or (number := as_number(value)) is None:
            raise no_number_error(info, key, env)
        numbers.append(number)
    return numbers


def no_number_error(info: Mapping[str, Any], key: str, env: str | None) -> InputError:
    if key in info:
        found = f"gave {reprlib.repr(info[key])} there"
    else:
        found = f"gave an info with {', '.join(map(str, info)) or 'no keys'}"
    return InputError(
        f"The agent learns from info[{key!r}], but a step of {env} {found}. Return one finite number at that "
        f"key in every step, there or in a wrapper.{'' if key in info else did_you_mean(key, map(str, info))}"
    )


def named_sums(keys: Mapping[str, str], sums: np.ndarray) -> dict[str, float]:
    """Return one episode's sums as its summary has them."""
    return {f"{name}_sum": total for name, total in zip(keys, sums.tolist(), strict=True)}
