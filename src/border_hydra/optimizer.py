"""Adam and AdamW, with a functional step whose hyperparameters are tensors."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from border_hydra.config.parts import OptimizerConfig

Number = TypeVar("Number", float, Tensor)

# At this step the fused kernel's own bias corrections are 1, as ours are in the coefficients already.
_LATE_STEP = torch.tensor(1e30)


class Coefficients(NamedTuple, Generic[Number]):
    """The hyperparameters of one step, with the schedule and both bias corrections folded in.

    They reach the step as tensors, so that one compiled graph serves any rate and each member of a pack.
    """

    mean_weight: Number  # 1 − β₁
    square_weight: Number  # 1 − β₂
    step_size: Number  # lr·√(1 − β₂ᵗ) / (1 − β₁ᵗ)
    eps: Number  # ε·√(1 − β₂ᵗ)
    shrink: Number  # 1 − lr·weight_decay
    max_grad_norm: Number


def clip_scale(grads: Tensor, max_norm: Tensor) -> Tensor:
    """The factor that brings the norm along the last axis down to `max_norm`."""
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
    """Clipping, then `adam_step` in one pass over each tensor. It reads values, so it is for a CPU."""
    grads = [grad.contiguous() for grad in grads]  # the kernel ignores strides
    if k.max_grad_norm < math.inf:
        scale = k.max_grad_norm / (math.hypot(*torch.stack(torch._foreach_norm(grads)).tolist()) + 1e-6)
        if not scale >= 1:
            # Not in place: autograd may return one tensor twice.
            grads = list(torch._foreach_mul(grads, scale))
    torch._fused_adamw_(
        params,
        grads,
        exp_avgs,
        exp_avg_sqs,
        [],
        [_LATE_STEP] * len(params),
        lr=k.step_size,
        beta1=1 - k.mean_weight,
        beta2=1 - k.square_weight,
        weight_decay=(1 - k.shrink) / k.step_size if k.step_size else 0.0,
        eps=k.eps,
        amsgrad=False,
        maximize=False,
    )


class Adam(torch.optim.Optimizer):
    """Adam with decoupled weight decay, a schedule and gradient-norm clipping, over one group."""

    def __init__(self, parameters: Iterable[nn.Parameter], config: OptimizerConfig) -> None:
        settings = asdict(config)
        settings["betas"] = settings.pop("beta1"), settings.pop("beta2")
        if settings.pop("kind") == "adam":
            settings["weight_decay"] = 0.0
        super().__init__(list(parameters), {**settings, "step": 0})

    @property
    def settings(self) -> dict[str, Any]:
        return self.param_groups[0]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("This optimizer holds one parameter group. Build another for the second.")
        super().add_param_group(param_group)

    def rate(self, opt_steps: int) -> float:
        """The learning rate once `opt_steps` opts are complete."""
        settings = self.settings
        if settings["schedule"] == "constant":
            return float(settings["lr"])
        done = min(opt_steps / settings["schedule_opts"], 1.0)
        left = 1 - done if settings["schedule"] == "linear" else (1 + math.cos(math.pi * done)) / 2
        return float(settings["lr"] * (left + (1 - left) * settings["final_lr_scale"]))

    def advance(self, opt_steps: int) -> Coefficients[float]:
        """Count one more step and return its coefficients."""
        settings = self.settings
        settings["step"] += 1
        beta1, beta2 = settings["betas"]
        lr = self.rate(opt_steps)
        root = math.sqrt(1 - beta2 ** settings["step"])
        return Coefficients(
            1 - beta1,
            1 - beta2,
            lr * root / (1 - beta1 ** settings["step"]),
            settings["eps"] * root,
            1 - lr * settings["weight_decay"],
            settings["max_grad_norm"] or math.inf,
        )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Step on the parameters' `.grad`. Used this way, each step counts as one opt of the schedule."""
        with torch.enable_grad():
            loss = closure() if closure else None
        grads = {p: p.grad for p in self.settings["params"] if p.grad is not None}
        if not grads:
            return loss
        with torch.no_grad():
            flat = torch.cat([grad.reshape(-1) for grad in grads.values()])
            k = Coefficients(*flat.new_tensor(self.advance(self.settings["step"])))
            scale = clip_scale(flat, k.max_grad_norm)[0] if self.settings["max_grad_norm"] else 1.0
            for param, grad in grads.items():
                state = self.state[param]
                if not state:
                    state.update(exp_avg=torch.zeros_like(param), exp_avg_sq=torch.zeros_like(param))
                adam_step(param, grad * scale, state["exp_avg"], state["exp_avg_sq"], k)
        return loss


def build_optimizer(config: OptimizerConfig, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return Adam(parameters, config)
