"""Applies the learning rate's warm-up and schedule to an optimizer of any class.

A parameter group's `lr` is always the rate in force, which is what Lightning and schedulers read and set.
"""

import math
from typing import Any

import torch

from border_hydra.config.parts import OptimizerConfig

_KEYS = ("schedule", "schedule_opts", "final_lr_scale", "warmup_opts")
_SCALE_PAST_THE_END = 0.01  # for a run that outlasts a schedule which ends at 0


def schedule_settings(config: OptimizerConfig) -> dict[str, Any]:
    """Return the entries that a parameter group needs for its schedule, or none for a constant rate."""
    if config.schedule == "constant" and not config.warmup_opts:
        return {}
    state = {"base_lr": config.lr, "lr_scale": 1.0, "restarted_at": 0}
    return {name: getattr(config, name) for name in _KEYS} | state


def has_schedule(optimizer: torch.optim.Optimizer) -> bool:
    return any("lr_scale" in group for group in optimizer.param_groups)


def drop_decay(optimizer: torch.optim.Optimizer) -> None:
    """Turn the decay off and keep any warm-up, for an optimizer whose rate a PyTorch scheduler sets."""
    for group in optimizer.param_groups:
        if "lr_scale" in group:
            group["schedule"] = "constant"
            if not group["warmup_opts"]:
                del group["lr_scale"]


def follow_schedule(optimizer: torch.optim.Optimizer, opt_steps: int) -> None:
    """Set the learning rate for the next opt, after `opt_steps` complete ones."""
    for group in optimizer.param_groups:
        if "lr_scale" in group:
            if group["lr"] != group["base_lr"] * group["lr_scale"]:  # a callback set it: go on from there
                group["base_lr"] = group["lr"] / (group["lr_scale"] or 1.0)
            group["lr_scale"] = _scale(group, opt_steps)
            group["lr"] = group["base_lr"] * group["lr_scale"]


def restart_schedule(optimizer: torch.optim.Optimizer, opt_steps: int) -> None:
    """Go back to the full rate, and through the schedule again in the opts that it has left."""
    for group in optimizer.param_groups:
        if "lr_scale" in group and (group["schedule"] == "constant" or opt_steps < group["schedule_opts"]):
            group["restarted_at"] = opt_steps
    follow_schedule(optimizer, opt_steps)


def _scale(group: dict[str, Any], opt_steps: int) -> float:
    start = group.get("restarted_at", 0)
    opt_steps -= start
    if opt_steps < group["warmup_opts"]:
        return float((opt_steps + 1) / group["warmup_opts"])
    if group["schedule"] == "constant":
        return 1.0
    done = min((opt_steps - group["warmup_opts"]) / max(group["schedule_opts"] - start, 1), 1.0)
    if done == 1:
        return float(group["final_lr_scale"] or _SCALE_PAST_THE_END)
    left = 1 - done if group["schedule"] == "linear" else (1 + math.cos(math.pi * done)) / 2
    return float(left + (1 - left) * group["final_lr_scale"])
