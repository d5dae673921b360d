"""Finds the Python values that an agent's losses and acting can read, so that changes can be noticed.

A compiled or stacked update holds those values as constants. During the dry run, each function is inspected
as it is entered. The search starts from the agent and from the function's globals and closure, and follows
the attributes whose names appear in the bytecode. All that it reaches goes into a snapshot. Code that can
reach anything else, such as a random generator, the clock or the Trainer, cannot be guarded and runs eagerly.
"""

import builtins
import dis
import functools
import inspect
import sys
from collections import ChainMap, OrderedDict, UserDict, UserList, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from enum import Enum
from types import (
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent
from border_hydra.engine.guards.snapshot import SCALARS, Namespace, Snapshot
from border_hydra.torch_internals import registries

# The results of these depend on their arguments alone. dry_run.py catches draws from global generators.
_PURE = {"border_hydra", "torch", "numpy", "math", "operator", "_operator", "functools", "_functools"}
_PURE |= {"itertools", "collections", "dataclasses", "typing", "contextlib", "enum", "abc", "copy"}
_PURE |= {"numbers", "builtins"}
# These builtins, attributes and functions of pure libraries read what no name in the code shows.
_UNSEEN_BUILTINS = {"getattr", "setattr", "delattr", "vars", "globals", "eval", "exec", "open", "input"}
_UNSEEN_NAMES = {"__dict__", "__import__", "attrgetter", "methodcaller", "load", "loadtxt", "fromfile"}
_LIGHTNING = ("pytorch_lightning", "lightning_fabric")
_READ_AGENT_ATTRIBUTES = ("border_hydra", "torch.nn", "torch.distributions", *_LIGHTNING)
_CONSTANTS = (*SCALARS, type(None), type(...), range, slice, Enum, np.dtype, np.ufunc)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # among a class's `__flags__`


class Unguardable(BaseException):
    """Ends the dry run before the code does what no guard can follow. `except Exception` misses it."""


class Guards:
    """Holds snapshots of all that the agents' code can read, which `recording` fills."""

    def __init__(self, agents: list[Agent]) -> None:
        self.per_agent = Snapshot()  # what is reached through an agent
        self.shared = Snapshot()  # what is reached through globals and classes, which members share
        self.saw_user_code = False  # whether a function of the user's was entered
        self._agents = agents
        self._loops = [agent.loop for agent in agents if hasattr(agent, "loop")]
        self._names: set[str] = set()
        self._codes: set[CodeType] = set()
        self._seen: dict[int, Any] = {}  # by id; keeping the objects stops their ids being reused
        # The engine hands parameters and buffers to the traced code through their modules' registries.
        self._registries = {id(each) for a in agents for m in a.modules() for each in registries(m)}
        self._registered = {id(t) for a in agents for t in (*a.parameters(), *a.buffers())}
        self._namespaces: list[tuple[Any, Namespace, set[str], Snapshot]] = []

    @contextmanager
    def recording(self, functions: list[tuple[str, Any]]) -> Iterator[None]:
        """Add to the snapshots all that the code run in this context can read, or raise `Unguardable`."""
        for agent in self._agents:
            self._visit("the agent", agent, self.per_agent)
        for name, function in functions:
            self._visit(name, function, self.per_agent)
        before = sys.gettrace()
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(before)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> None:
        """Inspect a function that is about to run. This is the `sys.settrace` callback."""
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if (
            _package(module) in sys.stdlib_module_names - _PURE
            and frame.f_back
            and _is_user_code(frame.f_back)
        ):
            raise Unguardable(f"calls {module}.{code.co_qualname}")
        if code in self._codes:
            return
        self._codes.add(code)
        if code is Agent.log.__code__:
            raise Unguardable("calls self.log; return the value in Loss.metrics")
        if _is_user_package(_package(module)) or module.startswith(_READ_AGENT_ATTRIBUTES):
            texts = (constant for constant in code.co_consts if isinstance(constant, str))
            # A string may name an attribute too, where the code can look one up by it.
            by_text = "hasattr" in code.co_names or not _is_user_code(frame)
            self._add_names({code.co_name, *code.co_names, *(texts if by_text else ())})
        if _is_user_code(frame):
            self.saw_user_code = True
            self._add_globals(frame)
        elif module == torch.nn.modules.module.__name__:  # hooks that are registered for all modules
            for name in code.co_names:
                if isinstance(frame.f_globals.get(name), dict):
                    self._visit(name, frame.f_globals[name], self.shared)

    def _add_globals(self, frame: FrameType) -> None:
        if unseen := _UNSEEN_NAMES.intersection(frame.f_code.co_names):
            raise Unguardable(f"uses {min(unseen)}")
        namespace = frame.f_globals
        for instruction in dis.get_instructions(frame.f_code):
            name = instruction.argval
            if instruction.opname == "IMPORT_NAME" and _package(name) not in _PURE:
                raise Unguardable(f"imports {name} as it runs")
            if instruction.opname not in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL"):
                continue
            if name in namespace:
                self.shared.add_attribute(None, namespace, name)
                self._visit(name, namespace[name], self.shared)
            elif name in _UNSEEN_BUILTINS or name == "print":  # a traced print would run only once
                raise Unguardable(f"calls {name}")
            elif not hasattr(builtins, name):
                self.shared.add_absent(None, namespace, {name})

    def _add_names(self, names: set[str]) -> None:
        """Watch these attribute names too, on every object that has been reached."""
        new = names - self._names
        self._names |= new
        for namespace in list(self._namespaces) if new else ():
            self._read(*namespace, new)

    def _add_namespace(self, owner: Any, snapshot: Snapshot) -> None:
        """Watch an object's special methods, and those of its attributes that any code has named."""
        namespace, absent = vars(owner), set[str]()
        snapshot.add_absent(owner, namespace, absent)
        self._namespaces.append((owner, namespace, absent, snapshot))
        special = {
            name for name, value in namespace.items() if name[:2] == "__" and inspect.isfunction(value)
        }
        self._read(owner, namespace, absent, snapshot, self._names | special)

    def _read(
        self, owner: Any, namespace: Namespace, absent: set[str], snapshot: Snapshot, names: set[str]
    ) -> None:
        """Watch each of these names in a namespace: its value if it is there, and otherwise its absence."""
        absent |= names - namespace.keys()
        for name in names & namespace.keys() - {"__dict__", "__weakref__"}:
            snapshot.add_attribute(owner, namespace, name)
            self._visit(name, namespace[name], snapshot)

    def _visit(self, name: str, value: Any, snapshot: Snapshot) -> None:
        """Watch a value and all that can be reached through it. `name` is for messages."""
        if isinstance(value, _CONSTANTS) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, pl.Trainer) or any(value is loop for loop in self._loops):
            raise Unguardable("reads the run's state, such as self.global_step")
        if id(value) in self._registered:
            raise Unguardable(f"keeps a parameter or buffer under a second name, {name}")
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and not value.dtype.hasobject):
            snapshot.add_content(name, value)
        elif isinstance(value, ModuleType | type):
            self._visit_definition(value)
        elif isinstance(value, dict | list | set | deque | tuple | frozenset):
            if not isinstance(value, tuple | frozenset):
                snapshot.add_container(name, value)
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                if not (isinstance(item, Tensor) and id(value) in self._registries):
                    self._visit(name, item, snapshot)
            self._visit_object(value, snapshot)
        elif (parts := _function_parts(value)) is not None:
            for part in parts:
                self._visit(name, part, snapshot)
            if isinstance(value, FunctionType):
                self._visit_function(value, snapshot)
        elif type(value) is SimpleNamespace or not any(map(_hides_state, type(value).__mro__[:-1])):
            self._visit_object(value, snapshot)
        elif not _is_pure(value):
            raise Unguardable(f"uses {name}, a {type(value).__name__} whose state cannot be watched")

    def _visit_object(self, value: Any, snapshot: Snapshot) -> None:
        if hasattr(value, "__dict__") and type(value) is not OrderedDict:
            self._add_namespace(value, snapshot)
            # The standard library and `match` read these without their names in the user's code.
            if isinstance(value, UserDict | UserList | ChainMap) or (
                is_dataclass(value) and _has_user_class(value)
            ):
                self._add_names(set(vars(value)))
            elif _has_user_class(value):
                self._add_names(set(getattr(value, "__match_args__", ())))
        self._visit("its class", type(value), self.shared)

    def _visit_function(self, function: FunctionType, snapshot: Snapshot) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                self._visit(name, cell.cell_contents, snapshot)
                if name != "__class__" and _package(function.__globals__.get("__name__")) not in _PURE:
                    snapshot.add_content(name, cell)
        if _package(function.__module__) not in _PURE:
            self._add_namespace(function, snapshot)

    def _visit_definition(self, value: ModuleType | type) -> None:
        """Watch a module or a class if it is the user's. Libraries are assumed not to be patched."""
        for each in value.__mro__ if isinstance(value, type) else (value,):
            package = _package(each.__module__ if isinstance(each, type) else each.__name__)
            if each is not value:
                self._visit(each.__name__, each, self.shared)
            elif (
                each is not SimpleNamespace
                and package in sys.stdlib_module_names - _PURE
                and (isinstance(each, ModuleType) or _hides_state(each))
            ):
                raise Unguardable(f"uses {each.__name__}")
            elif _is_user_package(package):
                self._add_namespace(each, self.shared)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _is_user_package(package: str) -> bool:
    return not (package in _PURE or package in sys.stdlib_module_names or package in _LIGHTNING)


def _has_user_class(value: Any) -> bool:
    return _is_user_package(_package(type(value).__module__))


def _is_user_code(frame: FrameType) -> bool:
    """Tell whether a frame runs the user's code or an unknown library's, and not generated code."""
    generated = frame.f_code.co_name.startswith("__") and frame.f_code.co_filename == "<string>"
    module = str(frame.f_globals.get("__name__"))
    return _is_user_package(_package(module)) and not module.startswith("namedtuple_") and not generated


def _function_parts(value: Any) -> list[Any] | None:
    """Return what a function or a wrapper of one holds, or None for any other value."""
    if isinstance(value, FunctionType):
        return [value.__defaults__, value.__kwdefaults__]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    is_bound = inspect.isbuiltin(value) and not isinstance(value.__self__, ModuleType | type | None)
    return [value.__self__] if is_bound and not _is_pure(value) else None


def _hides_state(cls: type) -> bool:
    """Tell whether a class's instances keep something outside their `__dict__`: in C, or in slots."""
    in_c = cls.__flags__ & _IMMUTABLE_TYPE or not cls.__flags__ & _HEAP_TYPE
    slots = any(isinstance(each, MemberDescriptorType) for each in vars(cls).values())
    return bool(in_c or slots or inspect.isbuiltin(vars(cls).get("__new__")))


def _is_pure(value: Any) -> bool:
    """Tell whether an object written in C is a pure library's function, or a constant such as a dtype."""
    if callable(value):
        named = getattr(value, "__module__", None)
        return _package(named) in _PURE and not str(named).startswith("numpy.random")
    field = type(value).__name__ == "_tuplegetter"  # of a named tuple
    return field or (_package(type(value).__module__) == "torch" and not isinstance(value, torch.Generator))
