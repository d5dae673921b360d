"""Behaviour cloning."""

import torch
from torch import Tensor
from torch.nn import functional as F

from border_hydra.agents.core.base import Agent, Batch, Group, Loss, Phase, Tensors
from border_hydra.agents.core.weights import parameter_statistics
from border_hydra.config.agents import BcConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks import build_network, named_weights
from border_hydra.networks.action_units import ActionUnits
from border_hydra.networks.distributions import Categorical, mask_logits


class Bc(Agent):
    config_class = BcConfig
    config: BcConfig
    action_low: Tensor
    action_high: Tensor

    def __init__(self, config: BcConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.continuous = spaces.actions.kind == "continuous"
        action_type = "continuous" if self.continuous else "discrete"
        if config.action_type not in (None, action_type):
            raise InputError(
                f"agent.action_type is {config.action_type}, but the actions are {spaces.action}. "
                f"Try agent.action_type={action_type}."
            )
        self.policy_model = build_network(
            config.policy_model_config.policy_model_config,
            spaces.obs_shape,
            spaces.action_dim,
            "agent.policy_model_config.policy_model_config",
        )
        if self.continuous:
            # An output activation already stands for the range that the user wants.
            unscaled = config.policy_model_config.policy_model_config.activation_out != "none"
            self.units = ActionUnits(Spaces(spaces.observation, spaces.action) if unscaled else spaces)
            self.register_buffer("action_low", torch.tensor(spaces.action_low), persistent=False)
            self.register_buffer("action_high", torch.tensor(spaces.action_high), persistent=False)
        else:
            self.pi = Categorical(spaces)

    def phases(self) -> list[Phase]:
        group = Group(list(self.policy_model.parameters()), self.config.policy_model_config.opt_config)
        return [Phase("policy", self.policy_loss, [group])]

    def policy_loss(self, batch: Batch, noise: Tensors) -> Loss:
        out = self.policy_model(batch.obs)
        if self.continuous:
            each = F.mse_loss(out, self.units.to_network(batch.action), reduction="none").mean(dim=1)
        else:
            each = -self.pi.log_prob(mask_logits(out, batch.mask), batch.action)
        return Loss((batch.weight * each).mean())

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        out = self.policy_model(obs)
        if not self.continuous:
            return self.pi.mode(mask_logits(out, mask))
        return self.units.to_environment(out).clamp(self.action_low, self.action_high)

    def diagnostics(self) -> dict[str, float]:
        return parameter_statistics(self.policy_model) if self.config.record_verbose_level >= 2 else {}

    def weight_files(self) -> dict[str, Tensors]:
        return {"policy_model.pt": named_weights(self.policy_model)}
