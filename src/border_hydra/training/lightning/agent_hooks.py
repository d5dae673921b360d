"""Calls the Lightning hooks of every agent in a pack, although Lightning fits only the first member's."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from border_hydra.agents.core.base import Agent
from border_hydra.training.lightning.hook_seeds import HookSeeds
from border_hydra.training.lightning.logs import Logs
from border_hydra.training.lightning.turns import Turns
from border_hydra.training.member import Member

FIT_HOOKS = (
    *("setup", "on_fit_start", "on_train_start", "on_train_epoch_start"),
    *("on_train_batch_start", "training_step", "on_train_batch_end"),
    *("on_train_epoch_end", "on_train_end", "on_fit_end", "teardown"),
)
CLOSING_HOOKS = ("on_train_end", "on_fit_end")
GRADIENT_HOOKS = (
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_before_zero_grad",
)


def overrides(thing: object, hook: str, base: type) -> bool:
    """Return whether `thing` has another method for this hook than the class `base` has."""
    own = getattr(thing, hook, None)
    return own is not None and getattr(own, "__func__", own) is not getattr(base, hook, None)


class AgentHooks:
    """Replaces each hook that the first member's agent overrides by a relay, which calls every member's.

    Where a hook calls `super()`, the next member's is called from within it, and the shared work is done
    within the last. So in every member, what precedes `super()` precedes that work and the rest follows it.
    """

    def __init__(
        self,
        members: list[Member],
        logs: Logs,
        turns: Turns,
        seeds: HookSeeds,
        finish_batch: Callable[[], None],
        follow_changes: Callable[[bool], None],
    ) -> None:
        """`finish_batch` takes the steps that a hook left out, and `follow_changes` is the engine's."""
        self.calling: str | None = None  # the hook that is being relayed
        self._members, self._logs, self._turns, self._seeds = members, logs, turns, seeds
        self._finish_batch, self._follow_changes = finish_batch, follow_changes
        self._waiting: deque[tuple[Member, Callable[[], Any]]] = deque()
        self._results: list[Any] = []
        module = members[0].agent
        self.relayed = [hook for hook in FIT_HOOKS if overrides(module, hook, Agent)]
        for hook in self.relayed:
            setattr(module, hook, self._relay(hook, [getattr(member.agent, hook) for member in members]))
        for member in members if overrides(module, "on_episode_end", Agent) else ():
            member.on_episode_end = partial(self._end_episode, member)

    def call_waiting(self, hook: str) -> None:
        """If this hook is being relayed, call it on the remaining members. `super()` leads here."""
        while self.calling == hook and self._waiting:
            member, call = self._waiting.popleft()
            self._seeds.seed(member, hook)
            with self._turns.of(member):
                self._results.append(call())
        if self.calling == hook:
            self._check_changes(hook, by_members=True)

    def return_to_hook(self) -> None:
        """Seed what follows `super()` in a member's hook, since others have drawn meanwhile."""
        if self.calling and self._turns.member:
            self._seeds.seed(self._turns.member, f"{self.calling}, after super()")

    def call_one(self, member: Member, hook: str) -> None:
        """Call a hook on this member's agent alone."""
        if hook in self.relayed:
            self._seeds.seed(member, hook)
            with self._turns.of(member):
                getattr(member.agent, hook)()

    def _end_episode(self, member: Member, episode: dict[str, float], env_steps: int) -> None:
        self._seeds.seed(member, "on_episode_end", env_steps)
        with self._turns.of(member):
            member.agent.on_episode_end(episode)

    def _check_changes(self, hook: str, by_members: bool) -> None:
        """Have the engine check what changed: a callback may alter shared values, and a member may not."""
        if len(self._members) > 1 and hook not in (*CLOSING_HOOKS, "teardown"):  # which no update follows
            self._follow_changes(by_members)

    def _relay(self, hook: str, methods: list[Callable[..., Any]]) -> Callable[..., Any]:
        def relay(*args: Any, **kwargs: Any) -> Any:
            if self._turns.member or self._turns.in_callback:  # the user's code means this agent alone
                return methods[0](*args, **kwargs)
            due = self._turns.due(hook)
            self._waiting = deque((each, partial(methods[each.index], *args, **kwargs)) for each in due)
            self._check_changes(hook, by_members=False)
            self.calling, self._results = hook, []
            try:
                self.call_waiting(hook)
            finally:
                self.calling = None
            self._logs.log_means()
            result = next((each for each in self._results if each is not None), None)
            if hook == "on_train_batch_end":
                self._finish_batch()
            return result

        relay.__wrapped__ = methods[0]  # type: ignore[attr-defined]  # Lightning reads the signature
        return relay
