"""An agent's settings that are no weights: the buffers of `self.scalar`, and plain numbers on its modules.

They come from the config, but a hook may change them, and then they are saved too.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from border_hydra.errors import InputError

_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_LIGHTNINGS = {"training", "prepare_data_per_node", "allow_zero_length_dataloader_with_multiple_devices"}


class Scalars:
    """Made before any hook has run, so that it knows the configured values."""

    def __init__(self, agent: nn.Module) -> None:
        self._agent = agent
        self._configured = self._values()

    def changed(self) -> dict[str, Tensor]:
        configured, values = self._configured, self._values()
        return {n: v.cpu() for n, v in values.items() if n not in configured or not _same(v, configured[n])}

    def load(self, changed: dict[str, Tensor]) -> None:
        """Set these, and all others back to their configured values."""
        for name, value in (self._configured | changed).items():
            path, _, attribute = name.rpartition(".")
            try:
                module = self._agent.get_submodule(path)
                if isinstance(old := getattr(module, attribute, None), Tensor):
                    if attribute not in dict(module.named_parameters(recurse=False)):
                        old.copy_(value)
                elif old is None or type(old) in _DTYPES:
                    setattr(module, attribute, value.item() if _is_number(value) else value)
            except (AttributeError, RuntimeError) as error:
                raise InputError(f"The saved value of {name} does not fit the agent: {error}") from error

    def _values(self) -> dict[str, Tensor]:
        saved = self._agent.state_dict()
        buffers = {name: buffer for name, buffer in self._agent.named_buffers() if name not in saved}
        return {name: t.detach().clone() for name, t in (buffers | dict(self._numbers())).items()}

    def _numbers(self) -> Iterator[tuple[str, Tensor]]:
        for path, module in self._agent.named_modules():
            for attribute, value in vars(module).items():
                if attribute.startswith("_") or attribute in _LIGHTNINGS:
                    continue
                name = f"{path}.{attribute}" if path else attribute
                if isinstance(value, Tensor) and value.ndim == 0:
                    yield name, value
                elif isinstance(value, float) or (type(value) in _DTYPES and abs(value) < 2**63):
                    yield name, torch.tensor(value, dtype=_DTYPES.get(type(value), torch.float64))


def _is_number(value: Tensor) -> bool:
    return value.ndim == 0 and value.dtype in _DTYPES.values()


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one.cpu(), other.cpu())
