"""Mixins for SAC and its variants: the entropy coefficient α, and the maximum-entropy actor."""

import math

import torch
from torch import Tensor, nn

from border_hydra.agents.core.base import Batch, Group, Loss, Noise, Phase, Tensors
from border_hydra.agents.parts import GaussianActing
from border_hydra.config.agents import SoftConfig
from border_hydra.config.parts import OptimizerConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import GaussianActor, SharedEncoder


class EntropyCoefficient(nn.Module):
    """A mixin that gives an agent a fixed or learned α. List it before `Agent`."""

    config: SoftConfig
    fixed_alpha: Tensor

    def add_alpha(self) -> None:
        """Register α on the agent. Call this in `__init__`."""
        mode = self.config.ent_coef_mode
        self.learns_alpha = mode.kind == "auto"
        if self.learns_alpha:
            self.log_alpha = nn.Parameter(torch.tensor(math.log(mode.initial)))
        else:
            self.register_buffer("fixed_alpha", torch.tensor(float(mode.alpha)), persistent=False)

    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp() if self.learns_alpha else self.fixed_alpha

    def alpha_groups(self) -> list[Group]:
        """Return the optimizer group of a learned α, or none for a fixed one."""
        lr = self.config.ent_coef_mode.lr
        adam = OptimizerConfig(kind="adam", lr=self.config.actor_config.opt_config.lr if lr is None else lr)
        return [Group([self.log_alpha], adam)] if self.learns_alpha else []

    def alpha_loss(self, excess: Tensor) -> Tensor:
        """Return a term whose value is 0 and whose gradient is that of log α·(entropy − target).

        `excess` is entropy − target. Adding the term to the actor's loss leaves the recorded loss unchanged.
        """
        return (self.log_alpha - self.log_alpha.detach()) * excess

    def alpha_file(self) -> dict[str, Tensors]:
        # A fixed coefficient is saved as a copy, so loading weights never overrules the config.
        log_alpha = self.log_alpha.detach() if self.learns_alpha else self.fixed_alpha.log()
        return {"ent_coef.pt": {"log_alpha": log_alpha.unsqueeze(0)}}


class SoftActor(GaussianActing, EntropyCoefficient):
    """A mixin with the actor and α that SAC, TQC, CrossQ and XQC share. List it before `Agent`."""

    config: SoftConfig
    target_entropy: Tensor

    def add_actor(self, spaces: Spaces) -> Spaces:
        """Add the actor, any memory or shared encoder, γ and α. Return the spaces for the critics."""
        config = self.config
        spaces = self.add_memory(config, spaces)
        self.shared_encoder = SharedEncoder(spaces, *config.networks)
        encoded = self.shared_encoder.output_spaces(spaces)
        self.actor = GaussianActor(config.actor_config, encoded)
        self.add_alpha()
        self.register_buffer("gamma", torch.tensor(float(config.gamma)), persistent=False)
        if self.learns_alpha:
            target = torch.tensor(config.ent_coef_mode.target_for(spaces.action_dim))
            self.register_buffer("target_entropy", target, persistent=False)
        return encoded

    def update_noise(self) -> dict[str, Noise]:
        return dict.fromkeys(("action", "next_action"), Noise("normal", (self.actor.action_dim,)))

    def soft_actor_phase(self) -> Phase:
        return self.actor_phase(self.actor_loss, self.config.policy_delay, *self.alpha_groups())

    def actor_loss(self, batch: Batch, noise: Tensors) -> Loss:
        """Return α·log π(a|s) − Q(s, a), plus the term that trains a learned α."""
        action, log_prob = self.actor(batch.obs).sample_with_log_prob(noise["action"])
        q = self.critic.actor_value(batch.obs, action, self.config.actor_value)
        alpha, entropy = self.alpha(), -log_prob.detach().mean()
        loss = (batch.weight * (alpha * log_prob - q)).mean()
        if self.learns_alpha:
            loss = loss + self.alpha_loss(entropy - self.target_entropy)
        return Loss(loss, {"ent_coef": alpha, "entropy": entropy})

    def weight_files(self) -> dict[str, Tensors]:
        return super().weight_files() | self.alpha_file()
