"""Calls Lightning's hooks on gradients, and refuses the hooks that a run never calls."""

from collections.abc import Iterator
from typing import Any

import pytorch_lightning as pl

from border_hydra.agents.core.base import Agent
from border_hydra.errors import InputError
from border_hydra.training.lightning.agent_hooks import GRADIENT_HOOKS, overrides
from border_hydra.training.run import Run

_VALIDATION = ("start", "end", "epoch_start", "epoch_end", "batch_start", "batch_end")
_NEVER_CALLED = {
    "An epoch ends at each evaluation: use on_train_epoch_end.": (
        *(f"on_validation_{when}" for when in _VALIDATION),
        *("validation_step", "val_dataloader"),
    ),
    "The engine takes the steps: use on_before_optimizer_step, or the optimizer's config.": (
        *("backward", "optimizer_step", "optimizer_zero_grad"),
        *("configure_gradient_clipping", "lr_scheduler_step"),
    ),
    "Batches come from the run's own data: use data_spec, or change the batch in a loss.": (
        *("train_dataloader", "transfer_batch_to_device", "on_after_batch_transfer"),
    ),
    "A resume keeps an agent's buffers and a callback's state_dict.": ("on_load_checkpoint",),
}


class GradientHooks:
    """Calls hooks such as `on_after_backward` for the eager update, once for each member of a pack."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._overridden = list(_overridden(run, GRADIENT_HOOKS))

    @property
    def first(self) -> str | None:
        """The name of the first gradient hook that is overridden, or None if there is none."""
        return next((f"{type(owner).__name__}.{hook}" for owner, hook in self._overridden), None)

    def __call__(self, index: int, hook: str, *args: Any) -> None:
        """Call the hook on the callbacks, which are given member `index`'s agent, and then on that agent."""
        run, member = self._run, self._run.members[index]
        if member.status != "running":
            return
        with run.turns.of(member):
            for owner, name in self._overridden:
                if name == hook and isinstance(owner, pl.Callback):
                    getattr(owner, hook)(run.trainer, member.agent, *args)
            if overrides(member.agent, hook, Agent):
                run.hook_seeds.seed(member, hook)
                getattr(member.agent, hook)(*args)


def runs_user_code(run: Run) -> bool:
    """Return whether Lightning calls the user's code in every batch, or the agent has a module of theirs."""
    hooks = _overridden(
        run, ("on_train_batch_start", "on_train_batch_end", "on_save_checkpoint", *GRADIENT_HOOKS)
    )
    owners = [*(owner for owner, _ in hooks), *run.module.modules()]
    known = ("border_hydra.", "torch.", "pytorch_lightning.")
    return bool(run.agent_hooks.relayed) or any(
        not type(each).__module__.startswith(known) for each in owners
    )


def check_hooks_are_called(run: Run) -> None:
    """Raise if the agent or a callback overrides a hook that a run never calls."""
    for advice, hooks in _NEVER_CALLED.items():
        for owner, hook in _overridden(run, hooks):
            # Lightning's own classes have these for other uses than fitting.
            if not getattr(owner, hook).__module__.startswith(("pytorch_lightning.", "border_hydra.")):
                raise InputError(f"A run does not call {type(owner).__name__}.{hook}, so remove it. {advice}")


def _overridden(run: Run, hooks: tuple[str, ...]) -> Iterator[tuple[Any, str]]:
    """Yield (owner, hook) for each of these hooks that a callback or the agent overrides."""
    callbacks = [(callback, pl.Callback) for callback in run.trainer.callbacks]  # type: ignore[attr-defined]
    for owner, base in (*callbacks, (run.module, Agent)):
        yield from ((owner, hook) for hook in hooks if hasattr(base, hook) and overrides(owner, hook, base))
