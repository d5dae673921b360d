"""Gives each member of a pack its own copy of the user's callbacks, as it would have in a run of its own."""

import copy
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import LambdaCallback

from border_hydra.training.lightning.agent_hooks import CLOSING_HOOKS, FIT_HOOKS, GRADIENT_HOOKS, overrides
from border_hydra.training.lightning.hook_seeds import HookSeeds
from border_hydra.training.lightning.logs import Logs
from border_hydra.training.lightning.turns import Turns
from border_hydra.training.member import Member

OUR_HOOKS = ("on_opt_end", "on_update_end", "on_idle_env_step")
_PACKAGES = ("border_hydra.", "pytorch_lightning.")


class MemberCallbacks:
    """Replaces each hook of the user's callbacks by a relay, which seeds and calls every member's copy.

    The first member has the user's own object. A callback that deals with the pack itself is not copied.
    """

    def __init__(self, members: list[Member], logs: Logs, turns: Turns, seeds: HookSeeds) -> None:
        self._members, self._logs, self._turns, self._seeds = members, logs, turns, seeds
        self._copies: dict[int, list[pl.Callback]] = {}  # by the original's id, one for each member
        self._sharing: set[int] = set()  # those whose copies share something, which no one member may close
        self._closed_early = False  # a single run that is pruned gets its closing hooks then, and not again
        self._replaced: list[tuple[pl.Callback, str, Any]] = []

    def install(self, callbacks: list[pl.Callback]) -> None:
        for callback in callbacks:
            hooks = [hook for hook in (*FIT_HOOKS, *OUR_HOOKS, *GRADIENT_HOOKS) if _is_users(callback, hook)]
            if hooks and len(self._members) > 1 and not _is_for_pack(callback):
                self._copies[id(callback)] = [
                    callback,
                    *(self._copied(callback, each) for each in self._members[1:]),
                ]
            for hook in hooks:
                self._replaced.append((callback, hook, vars(callback).get(hook)))
                setattr(callback, hook, self._relay(callback, hook))

    def of(self, member: Member, callback: pl.Callback) -> pl.Callback:
        """Return this member's copy of a callback, which may be the callback itself."""
        return self._copies[id(callback)][member.index] if id(callback) in self._copies else callback

    def call_own(self, member: Member, hook: str) -> None:
        """Call a closing hook on the callbacks that are this member's alone, as all of a single run's are."""
        self._closed_early = single = len(self._members) == 1
        own = self._copies.keys() - self._sharing
        for callback, name, _ in self._replaced:
            if name == hook and (id(callback) in own or single):
                self._seeds.seed(member, _seed_name(callback, hook))
                with self._turns.of(member):
                    getattr(callback, hook)(member.agent.trainer, member.agent)

    def close(self) -> None:
        """Leave the user's objects with their own hooks."""
        while self._replaced:
            callback, hook, own = self._replaced.pop()
            delattr(callback, hook) if own is None else setattr(callback, hook, own)

    def _copied(self, callback: pl.Callback, member: Member) -> pl.Callback:
        """Copy a callback, with the member's agent for the first's, as in `callback.log`."""
        clone, first = copy.copy(callback), self._members[0].agent
        shared = {id(each): each for each in (first.loop, first.trainer, *first.trainer.loggers)}
        memo: dict[int, Any] = shared | {id(callback): clone, id(first): member.agent}
        for name, value in vars(callback).items():
            try:
                vars(clone)[name] = copy.deepcopy(value, attempt := dict(memo))
                memo = attempt
            except (TypeError, RuntimeError):  # such as an open file
                self._sharing.add(id(callback))
        return clone

    def _relay(self, callback: pl.Callback, hook: str) -> Callable[..., Any]:
        methods = [getattr(self.of(member, callback), hook) for member in self._members]
        name, turns = _seed_name(callback, hook), self._turns

        def for_given_agent(trainer: pl.Trainer, agent: Any, *args: Any, **kwargs: Any) -> Any:
            member = next(member for member in self._members if member.agent is agent)
            self._seeds.seed(member, name)
            return methods[member.index](trainer, agent, *args, **kwargs)

        def for_each_member(trainer: pl.Trainer, _: Any, *args: Any, **kwargs: Any) -> None:
            for member in turns.due(hook):
                self._seeds.seed(member, name)
                with turns.of(member):
                    methods[member.index](trainer, member.agent, *args, **kwargs)
            self._logs.log_means()

        each = id(callback) in self._copies and hook not in GRADIENT_HOOKS

        def relay(*args: Any, **kwargs: Any) -> Any:
            # Called by the user's code, it means one copy. We call only gradient hooks within a turn.
            if turns.in_callback or (turns.member and hook not in GRADIENT_HOOKS):
                return methods[turns.member.index if turns.member else 0](*args, **kwargs)
            if hook in CLOSING_HOOKS and self._closed_early:
                return None
            turns.in_callback = True
            try:
                return (for_each_member if each else for_given_agent)(*args, **kwargs)
            finally:
                turns.in_callback = False

        relay.__wrapped__ = methods[0]  # type: ignore[attr-defined]  # Lightning reads the signature
        return relay


def _seed_name(callback: pl.Callback, hook: str) -> str:
    return f"{type(callback).__qualname__}.{hook}"


def _is_users(callback: pl.Callback, hook: str) -> bool:
    method = getattr(callback, hook, None)
    module = getattr(method, "__module__", None) or ""
    return overrides(callback, hook, pl.Callback) and not module.startswith(_PACKAGES)


def _is_for_pack(callback: pl.Callback) -> bool:
    """Tell whether it extends a stock callback, which goes by the members' mean, or goes through them."""
    classes = [cls for cls in type(callback).__mro__ if cls not in (pl.Callback, LambdaCallback, object)]
    if any(cls.__module__.startswith(_PACKAGES) for cls in classes):
        return True
    functions = [each for owner in (callback, *classes) for each in vars(owner).values()]
    names: set[str] = set()
    while functions:
        function = functions.pop()
        if inspect.isfunction(function := getattr(function, "__func__", function)):
            new = set(_names_in(function.__code__)) - names
            functions += [function.__globals__.get(name) for name in new]  # its helpers
            functions += inspect.getclosurevars(function).nonlocals.values() if new else []
            names |= new
    return "loop" in names and not names.isdisjoint({"live", "members"})


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
