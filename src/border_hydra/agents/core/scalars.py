"""Saves and restores the hyperparameters that a hook has changed during training, such as an annealed γ.

They are the buffers of `self.scalar`, and plain attributes of the agent's modules. `state_dict` has neither.
"""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from border_hydra.errors import InputError

_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_LIGHTNING_ATTRIBUTES = vars(pl.LightningModule()).keys()
_LITERAL = ":literal"  # a name's suffix: the value is text or a container, stored as its repr's bytes


def unsaved_buffers(agent: nn.Module) -> dict[str, Tensor]:
    """Return the buffers that `state_dict` leaves out, whose values come from the config."""
    saved = agent.state_dict()
    return {name: buffer for name, buffer in agent.named_buffers() if name not in saved}


class Scalars:
    """Compares an agent's hyperparameters with their configured values. Create it before any hook runs."""

    def __init__(self, agent: nn.Module) -> None:
        self._agent = agent
        # Modules that a hook adds later are left out, as they do not exist when the values are loaded.
        self._modules = [path for path, _ in agent.named_modules()]
        self._configured = self._values()

    def changed(self) -> dict[str, Tensor]:
        """Return the values that differ from the configured ones, by name."""
        return {name: value.cpu() for name, value in _differing(self._values(), self._configured).items()}

    def load(self, changed: dict[str, Tensor]) -> None:
        """Set the `changed` values, and reset all others to their configured values."""
        for name, value in _differing(self._configured | changed, self._values()).items():
            path, _, attribute = name.removesuffix(_LITERAL).rpartition(".")
            try:
                module = self._agent.get_submodule(path)
                old = getattr(module, attribute, None)
                if name.endswith(_LITERAL):
                    setattr(module, attribute, ast.literal_eval(value.numpy().tobytes().decode()))
                elif isinstance(old, Tensor) and old.shape == value.shape:
                    old.detach().copy_(value)
                else:
                    setattr(module, attribute, _converted_like(old, value))
            except (AttributeError, RuntimeError, TypeError, ValueError, SyntaxError) as error:
                raise InputError(f"The saved value of {name} does not fit the agent: {error}") from error

    def _values(self) -> dict[str, Tensor]:
        return {
            name: tensor.detach().clone()
            for name, tensor in (unsaved_buffers(self._agent) | dict(self._attributes())).items()
            if name.rpartition(".")[0] in self._modules
        }

    def _attributes(self) -> Iterator[tuple[str, Tensor]]:
        """Yield each plain attribute that can be stored, as a name and a tensor."""
        registered = set(map(id, (*self._agent.parameters(), *self._agent.buffers())))
        for path, module in self._agent.named_modules():
            for attribute, value in vars(module).items():
                if attribute in _LIGHTNING_ATTRIBUTES or id(value) in registered:
                    continue
                name = f"{path}.{attribute}" if path else attribute
                if isinstance(value, Tensor):
                    yield name, value
                elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
                    yield name, torch.from_numpy(np.array(value))
                elif type(value) is float or (type(value) in _DTYPES and abs(value) < 2**63):
                    yield name, torch.tensor(value, dtype=_DTYPES[type(value)])
                elif type(value) in (str, list, tuple, dict):
                    with suppress(ValueError, SyntaxError):  # it holds more than numbers and text
                        ast.literal_eval(text := repr(value))
                        yield name + _LITERAL, torch.tensor(list(text.encode()), dtype=torch.uint8)


def _differing(values: dict[str, Tensor], others: dict[str, Tensor]) -> dict[str, Tensor]:
    return {n: v for n, v in values.items() if n not in others or not torch.equal(v.cpu(), others[n].cpu())}


def _converted_like(old: Any, value: Tensor) -> Any:
    """Return the value as a NumPy array, a number or a tensor, whichever `old` is."""
    if isinstance(old, np.ndarray | np.generic):
        return value.numpy().copy()[()]
    if isinstance(old, Tensor):
        return value.to(old.device)
    return value.item() if value.ndim == 0 else value
