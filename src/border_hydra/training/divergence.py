"""Failing the members whose losses or weights have become NaN or infinite, or whose critic has run away."""

import torch

from border_hydra.engine import Engine
from border_hydra.errors import NonFiniteError
from border_hydra.training.member import Member
from border_hydra.training.task import Task

_MARGIN = 10  # for an entropy bonus
_ADVICE = "Try a lower optimizer.lr"


def loss_check_interval(engine: Engine, prioritized: bool) -> int:
    """Return the updates between checks. Each waits for a GPU, which prioritised replay does anyway."""
    return 1000 if engine.device.type == "cuda" and not prioritized else 1


def check_losses(engine: Engine, members: list[Member]) -> None:
    for index, (phase, update) in engine.diverged().items():
        if members[index].status == "running":
            message = f"The {phase} loss is NaN or infinite in update {update}. {_ADVICE}"
            members[index].fail(NonFiniteError(message))


def check_weights(engine: Engine, members: list[Member]) -> None:
    """Check losses and weights before a save. A finite loss can still have had an infinite gradient."""
    check_losses(engine, members)
    for member in members:
        for name, parameter in member.agent.named_parameters():
            if member.status == "running" and not parameter.isfinite().all():
                member.fail(NonFiniteError(f"The weight {name} is NaN or infinite. {_ADVICE}"))


def check_critics(engine: Engine, members: list[Member], task: Task) -> None:
    """Fail each member whose targets are beyond any return, if no environment would show that."""
    if task.dataset is None or task.config.env.id is not None:
        return
    reward, metrics = task.dataset.largest_reward, engine.metrics()
    for member in members:
        target = metrics[member.index].get("tgt_mean", 0.0)
        unit = float(member.agent.scaling.value(torch.ones(())))  # one scaled reward, in the task's units
        if member.status == "running" and abs(target) * (1 - member.discount) > _MARGIN * max(reward, unit):
            member.fail(
                NonFiniteError(
                    f"The critic has diverged: its targets average {target:.3g}, which rewards of at most "
                    f"{reward:.3g} cannot add up to. {_ADVICE} or critic.tau, or network.layer_norm=true"
                )
            )
