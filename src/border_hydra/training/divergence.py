"""Failing the members whose losses or weights have become NaN or infinite."""

from border_hydra.engine import Engine
from border_hydra.errors import NonFiniteError
from border_hydra.training.member import Member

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
