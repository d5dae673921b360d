"""Drawing a part of an agent's weights anew during training, in whole or by shrink-and-perturb."""

from collections.abc import Sequence

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent
from border_hydra.errors import InputError, did_you_mean
from border_hydra.networks.layers import to_unit_length, unit_axes
from border_hydra.optimizer import Adam
from border_hydra.schedule import restart_schedule
from border_hydra.training.member import Member


@torch.no_grad()
def reinitialize(member: Member, parts: Sequence[str], keep: float, opt_steps: int) -> None:
    """Do what `Agent.reinitialize` describes."""
    if not 0 <= keep <= 1:
        raise InputError(f"reinitialize got keep={keep}. Give the share of the weights to keep, from 0 to 1.")
    agent, fresh = member.agent, member.fresh_agent()
    drawn = dict(fresh.named_parameters()) | dict(fresh.named_buffers())
    own = _tensors_of(agent, parts)
    new = {tensor: drawn[name].to(tensor.device) for name, tensor in own.items()}
    for target in agent.targets():
        pairs = zip(target.online, target.target, strict=True)
        new |= {copy: new[online] for online, copy in pairs if online in new}
    for tensor, value in new.items():
        tensor.copy_(value.lerp(tensor, keep) if tensor.is_floating_point() else value)
    for name, axis in unit_axes(agent).items():
        if 0 < keep < 1 and (weight := agent.get_parameter(name)) in new:  # mixing has shortened it
            to_unit_length(weight, axis)
    # In `setup` there are no optimizers yet.
    for optimizer in member.optimizers.optimizers if hasattr(member, "optimizers") else ():
        _clear_moments(optimizer, new)
        # At a rate that has fallen, new weights would learn slowly, and a late reset would only seem harmful.
        if any(each in new for group in optimizer.param_groups for each in group["params"]):
            restart_schedule(optimizer, opt_steps)


def _tensors_of(agent: Agent, parts: Sequence[str]) -> dict[str, Tensor]:
    """Return the parts' trained parameters, and the running statistics of the layers that have any."""
    trained = {name: each for name, each in agent.named_parameters() if each.requires_grad}
    paths = {".".join(name.split(".")[:n]) for name in trained for n in range(1, name.count(".") + 2)}
    for part in parts:
        if part not in paths:
            listed = ", ".join(sorted(path for path in paths if "." not in path))
            raise InputError(
                f"{type(agent).__name__} trains no part {part!r}.{did_you_mean(str(part), paths)} It has "
                f"{listed}, and the layers within them, as print(agent) shows."
            )
    layers, saved = {name.rpartition(".")[0] for name in trained} - {""}, agent.state_dict()
    running = {n: each for n, each in agent.named_buffers() if n in saved and n.rpartition(".")[0] in layers}
    within = tuple(f"{part}." for part in parts) or ("",)
    return {name: each for name, each in (trained | running).items() if f"{name}.".startswith(within)}


def _clear_moments(optimizer: torch.optim.Optimizer, renewed: dict[Tensor, Tensor]) -> None:
    for group in optimizer.param_groups:
        trained = [each for each in group["params"] if each.requires_grad]
        for parameter in (each for each in trained if each in renewed):
            if isinstance(optimizer, Adam):  # whose moments are views of the engine's
                for moment in optimizer.state[parameter].values():
                    moment.zero_()
            else:
                optimizer.state.pop(parameter, None)
        if isinstance(optimizer, Adam) and trained and all(each in renewed for each in trained):
            group["step"] = 0  # which its parameters share, for the bias correction
