"""Builds optimizers from their config: our Adam and AdamW, which can be compiled, or any other class."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from border_hydra.config.parts import OptimizerConfig
from border_hydra.config.targets import arguments
from border_hydra.config.trust import locate
from border_hydra.errors import InputError
from border_hydra.schedule import follow_schedule, schedule_settings
from border_hydra.torch_internals import fused_adamw, norms, scaled

Number = TypeVar("Number", float, Tensor)


class Coefficients(NamedTuple, Generic[Number]):
    """Holds the hyperparameters of one Adam step, with the schedule and both bias corrections folded in.

    They reach the step as tensors, so that one compiled graph serves any rate and each member of a pack.
    """

    mean_weight: Number  # 1 − β₁
    square_weight: Number  # 1 − β₂
    step_size: Number  # lr·√(1 − β₂ᵗ) / (1 − β₁ᵗ)
    eps: Number  # ε·√(1 − β₂ᵗ)
    shrink: Number  # 1 − lr·weight_decay
    max_grad_norm: Number


def clip_scale(grads: Tensor, max_norm: Tensor) -> Tensor:
    """Return the factor that brings the norm along the last axis down to `max_norm`."""
    norm = torch.linalg.vector_norm(grads, dim=-1, keepdim=True)
    return (max_norm / (norm + 1e-6)).clamp(max=1.0)


def adam_step(
    params: Tensor, grads: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor, k: Coefficients[Tensor]
) -> None:
    """Step the parameters and both moments in place."""
    exp_avg.lerp_(grads, k.mean_weight)
    exp_avg_sq.lerp_(grads * grads, k.square_weight)
    # MKL's square root is ten times slower on zeros, which every dead unit leaves.
    root = exp_avg_sq.clamp(min=torch.finfo(torch.float32).tiny).sqrt_()
    params.mul_(k.shrink).addcmul_(exp_avg / root.add_(k.eps), k.step_size, value=-1)


def fused_adam_step(
    params: list[Tensor],
    grads: Sequence[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    k: Coefficients[float],
) -> None:
    """Clip, then do `adam_step` in one pass over each tensor. It reads values, so it is for a CPU."""
    grads = [grad.contiguous() for grad in grads]  # the kernel ignores strides
    if k.max_grad_norm < math.inf:
        scale = k.max_grad_norm / (math.hypot(*torch.stack(norms(grads)).tolist()) + 1e-6)
        if not scale >= 1:
            # Not in place: autograd may return one tensor twice.
            grads = scaled(grads, scale)
    fused_adamw(
        params,
        grads,
        exp_avgs,
        exp_avg_sqs,
        lr=k.step_size,
        beta1=1 - k.mean_weight,
        beta2=1 - k.square_weight,
        weight_decay=(1 - k.shrink) / k.step_size if k.step_size else 0.0,
        eps=k.eps,
    )


class Adam(torch.optim.Optimizer):
    """Implements Adam with decoupled weight decay, a schedule and gradient-norm clipping, for one group."""

    def __init__(self, parameters: Iterable[nn.Parameter], config: OptimizerConfig) -> None:
        settings = {
            "lr": config.lr,
            "betas": (config.beta1, config.beta2),
            "eps": config.eps,
            "weight_decay": config.weight_decay if config.kind == "adamw" else 0.0,
            "max_grad_norm": config.max_grad_norm,
            "step": 0,
        }
        super().__init__(list(parameters), settings | schedule_settings(config))
        follow_schedule(self, 0)

    @property
    def settings(self) -> dict[str, Any]:
        return self.param_groups[0]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("This optimizer holds one parameter group. Build another for the second.")
        super().add_param_group(param_group)

    def advance(self) -> tuple[float, ...]:
        """Count one more step and return its `Coefficients`, as a plain tuple, which is quicker."""
        settings = self.param_groups[0]
        step = settings["step"] = settings["step"] + 1
        beta1, beta2 = settings["betas"]
        lr = float(settings["lr"])
        root = math.sqrt(1 - beta2**step)
        return (
            1 - beta1,
            1 - beta2,
            lr * root / (1 - beta1**step),
            settings["eps"] * root,
            1 - lr * settings["weight_decay"],
            settings["max_grad_norm"] or math.inf,
        )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Step on the parameters' `.grad`, and count that as one opt of the schedule.

        This is for use outside a run. The engine calls `advance`, and steps in `PackOptimizer.step`.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        grads = {p: p.grad for p in self.settings["params"] if p.grad is not None}
        if not grads:
            return loss
        with torch.no_grad():
            flat = torch.cat([grad.reshape(-1) for grad in grads.values()])
            follow_schedule(self, self.settings["step"])
            k = Coefficients(*flat.new_tensor(self.advance()))
            scale = clip_scale(flat, k.max_grad_norm)[0] if self.settings["max_grad_norm"] else 1.0
            for param, grad in grads.items():
                state = self.state[param]
                if not state:
                    state.update(exp_avg=torch.zeros_like(param), exp_avg_sq=torch.zeros_like(param))
                adam_step(param, grad * scale, state["exp_avg"], state["exp_avg_sq"], k)
        return loss


def build_optimizer(config: OptimizerConfig, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    """Return our `Adam`, or an instance of the class that `config._target_` names."""
    if config._target_ is None:
        return Adam(parameters, config)
    parameters = list(parameters)
    # A step on stand-ins first, so that a class that needs a closure or sparse gradients is refused now.
    stand_ins = [nn.Parameter(torch.zeros_like(parameter)) for parameter in parameters]
    for stand_in in stand_ins:
        stand_in.grad = torch.zeros_like(stand_in)
    try:
        _instantiate(config, stand_ins).step()
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, AssertionError) as error:
        raise InputError(
            f"optimizer._target_={config._target_} with optimizer.kwargs={config.kwargs} cannot step these "
            f"parameters from their gradients alone: {str(error).strip().rstrip('.')}. Check its arguments, "
            "or choose a first-order optimizer such as torch.optim.SGD."
        ) from error
    optimizer = _instantiate(config, parameters)
    for group in optimizer.param_groups:
        group |= schedule_settings(config) | {"clip_norm": config.max_grad_norm}
    follow_schedule(optimizer, 0)
    return optimizer


def _instantiate(config: OptimizerConfig, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    cls = locate(str(config._target_), "optimizer._target_")
    if not (isinstance(cls, type) and issubclass(cls, torch.optim.Optimizer)):
        raise InputError(f"optimizer._target_={config._target_} is not a torch.optim.Optimizer. Name one.")
    build: Callable[..., torch.optim.Optimizer] = cls
    return build(parameters, lr=config.lr, **arguments(config.kwargs, "optimizer.kwargs"))
