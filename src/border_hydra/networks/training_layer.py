"""Lets a layer draw noise or change its buffers during an update, while the losses stay pure."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

Draw = Callable[[Literal["normal", "uniform"], tuple[int, ...]], Tensor]


class _Update(NamedTuple):
    draw: Draw
    trained: Collection[nn.Module]
    renewed: dict[tuple[nn.Module, str], Tensor]


_current: ContextVar[_Update | None] = ContextVar("update", default=None)


class TrainingLayer(nn.Module):
    """A base for layers such as dropout and batch norm, which behave differently while `updating`."""

    @property
    def updating(self) -> bool:
        """True within an update's losses. False in acting, held-out losses and export."""
        return _current.get() is not None

    @property
    def learning(self) -> bool:
        """True where the phase trains this layer's network, and gradients are on: not in a target."""
        update = _current.get()
        return update is not None and self in update.trained and torch.is_grad_enabled()

    def draw(self, kind: Literal["normal", "uniform"], *shape: int) -> Tensor:
        """Return fresh numbers from the run's generator. Every update must ask for the same shapes."""
        return self._update().draw(kind, shape)

    def renew(self, **buffers: Tensor) -> None:
        """Give new values for this layer's buffers, which the engine writes after the phase's step."""
        self._update().renewed.update({(self, name): value for name, value in buffers.items()})

    def _update(self) -> _Update:
        update = _current.get()
        if update is None:
            raise RuntimeError(f"{type(self).__name__} may draw and renew only while `self.updating`.")
        return update


@contextmanager
def updating(
    draw: Draw, trained: Collection[nn.Module] = ()
) -> Iterator[dict[tuple[nn.Module, str], Tensor]]:
    """Put every `TrainingLayer` into update mode, with `draw` as its source of random numbers.

    `trained` holds the layers whose networks this phase trains. The yielded dictionary collects the values
    that layers `renew`, by layer and buffer name.
    """
    update = _Update(draw, trained, {})
    token = _current.set(update)
    try:
        yield update.renewed
    finally:
        _current.reset(token)


def networks_by_layer(root: nn.Module) -> dict[str, str]:
    """Map each `TrainingLayer`'s path to its network's: the nearest enclosing module with parameters."""
    found = {}
    for path, layer in root.named_modules():
        if isinstance(layer, TrainingLayer):
            found[path] = path
            while found[path] and not list(root.get_submodule(found[path]).parameters()):
                found[path] = found[path].rpartition(".")[0]
    return found
