"""Records Python state, tells whether it has changed since, and can put it back."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import getitem, is_
from types import CellType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from border_hydra.torch_internals import outside_function_modes

SCALARS = (bool, int, float, complex, str, bytes, np.number, np.bool_)
Namespace = Mapping[str, Any]  # the `__dict__` of an object, a class or a module
Change = tuple[str, Callable[[], Any]]  # what has changed, and how to undo that


class Snapshot:
    """Holds attributes, containers and arrays as they were when each was added.

    `changed` may run before every update, so its usual case takes only a few passes over flat lists.
    """

    def __init__(self) -> None:
        self._attributes: list[tuple[Any, Namespace, str, Any]] = []  # owner, namespace, name, value
        self._absent: list[tuple[Any, Namespace, set[str]]] = []
        self._containers: list[tuple[str, Any, Any]] = []  # name, container, copy
        self._contents: list[tuple[str, Any, Any]] = []  # name, array or cell, content
        self._untouched: Callable[[], bool] | None = None

    def add_attribute(self, owner: Any, namespace: Namespace, name: str) -> None:
        self._attributes.append((owner, namespace, name, namespace[name]))
        self._untouched = None

    def add_absent(self, owner: Any, namespace: Namespace, names: set[str]) -> None:
        """Record that the namespace lacks these names. The caller may add more to the set later."""
        self._absent.append((owner, namespace, names))
        self._untouched = None

    def add_container(self, name: str, container: Any) -> None:
        self._containers.append((name, container, _copy(container)))
        self._untouched = None

    def add_content(self, name: str, holder: np.ndarray | Tensor | CellType) -> None:
        self._contents.append((name, holder, _content(holder)))

    def changed(self) -> str | None:
        """Return the name of something that has changed. A number replaced by an equal one has not."""
        self._untouched = self._untouched or self._identity_test()
        if self._untouched():
            return next(self._changed_contents(), (None,))[0]
        name = next(self._changes(), (None,))[0]
        if name is None:  # only a name that nothing reads was added, or a number replaced by its equal
            self.renew()
        return name

    def restore(self) -> None:
        for _, undo in list(self._changes()):
            undo()

    def renew(self) -> None:
        """Accept the present state as the one to compare with."""
        self._attributes = [(o, space, n, space[n]) for o, space, n, _ in self._attributes if n in space]
        for owner, namespace, names in self._absent:
            for name in names & namespace.keys():
                names.remove(name)
                self.add_attribute(owner, namespace, name)
        self._containers = [(name, each, _copy(each)) for name, each, _ in self._containers]
        self._contents = [(name, each, _content(each)) for name, each, _ in self._contents]
        self._untouched = None

    def _identity_test(self) -> Callable[[], bool]:
        """Build a quick test that every attribute and item is still the very same object."""
        _, namespaces, names, values = _columns(self._attributes, 4)
        _, containers, copies = _columns(self._containers, 3)
        sizes, items = list(map(len, copies)), [item for each in copies for item in _items(each)]
        views = [view for each, size in zip(containers, sizes, strict=True) if size for view in _views(each)]
        # A new name makes a namespace longer, or else is its last. That is far quicker to see than the name.
        lacking = [namespace for _, namespace, _ in self._absent]
        has_no_new_name = not any(names & namespace.keys() for _, namespace, names in self._absent)
        containers, sizes = (*containers, *lacking), [*sizes, *map(len, lacking)]
        keys: list[Any] = [namespace.keys() for namespace in lacking if namespace]
        last_names = list(map(next, map(reversed, keys)))

        def untouched() -> bool:
            with suppress(KeyError):
                return (
                    has_no_new_name
                    and all(map(is_, map(getitem, namespaces, names), values))
                    and list(map(len, containers)) == sizes
                    and all(map(is_, chain.from_iterable(views), items))
                    and list(map(next, map(reversed, keys))) == last_names
                )
            return False

        return untouched

    def _changes(self) -> Iterator[Change]:
        for owner, namespace, name, value in self._attributes:
            if name not in namespace or not _same(namespace[name], value):
                yield name, partial(_assign, owner, namespace, name, value)
        for owner, namespace, names in self._absent:
            for name in names & namespace.keys():
                yield name, partial(_remove, owner, namespace, name)
        for name, container, copy in self._containers:
            if len(container) != len(copy) or not all(map(_same, _items(container), _items(copy))):
                yield name, partial(_refill, container, copy)
        yield from self._changed_contents()

    def _changed_contents(self) -> Iterator[Change]:
        for name, holder, content in self._contents:
            if isinstance(holder, CellType):
                if not _same(holder.cell_contents, content):
                    yield name, partial(setattr, holder, "cell_contents", content)
            elif isinstance(holder, Tensor):
                if not torch.equal(holder, content):
                    yield name, partial(holder.detach().copy_, content)
            elif holder.tobytes() != content.tobytes():
                yield name, partial(np.copyto, holder, content)


def _columns(rows: list[Any], width: int) -> list[tuple[Any, ...]]:
    return list(zip(*rows, strict=True)) if rows else [()] * width


def _same(new: Any, old: Any) -> bool:
    return new is old or (type(new) is type(old) and isinstance(old, SCALARS) and bool(new == old))


def _views(container: Any) -> tuple[Any, ...]:
    return (container.keys(), container.values()) if isinstance(container, dict) else (container,)


def _items(container: Any) -> Iterator[Any]:
    return chain.from_iterable(_views(container))


def _copy(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _content(holder: Any) -> Any:
    if isinstance(holder, CellType):
        return holder.cell_contents
    with outside_function_modes():  # or the dry run would record these calls as the agent's
        return holder.detach().clone() if isinstance(holder, Tensor) else holder.copy()


def _assign(owner: Any, namespace: Any, name: str, value: Any) -> None:
    if isinstance(owner, type):  # a class's namespace is read-only
        setattr(owner, name, value)
    else:
        namespace[name] = value


def _remove(owner: Any, namespace: Any, name: str) -> None:
    if isinstance(owner, type):
        delattr(owner, name)
    else:
        del namespace[name]


def _refill(container: Any, copy: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(copy)
