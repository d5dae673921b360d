"""Behaviour cloning."""

import torch
from torch import Tensor
from torch.nn import functional as F

from border_hydra.agents.core.base import Agent, Batch, Group, Loss, Phase, Tensors
from border_hydra.agents.core.weights import parameter_statistics
from border_hydra.config.agents import BcConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.nested_actions import Mixed
from border_hydra.errors import InputError
from border_hydra.networks import build_actor_network, named_weights
from border_hydra.networks.action_units import ActionUnits
from border_hydra.networks.distributions import Categorical, mask_logits


class Bc(Agent):
    """Its network gives the logits of any choices, and then any amounts."""

    config_class = BcConfig
    config: BcConfig
    action_low: Tensor
    action_high: Tensor

    def __init__(self, config: BcConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        kind = spaces.actions.kind
        action_type = {"continuous": "continuous", "mixed": None}.get(kind, "discrete")
        if config.action_type not in (None, action_type):
            raise InputError(
                f"agent.action_type is {config.action_type}, but the actions are {spaces.action}. "
                f"Try agent.action_type={action_type or 'null'}."
            )
        network, key = config.policy_model_config.policy_model_config, "agent.policy_model_config"
        self.policy_model = build_actor_network(
            network, spaces, spaces.action_dim, f"{key}.policy_model_config"
        )
        choices, amounts = (None, spaces) if kind == "continuous" else (spaces, None)
        if isinstance(spaces.actions, Mixed):
            choices, amounts = spaces.choices_and_amounts
        self.n_options, self.n_choices = (choices.action_dim, len(choices.action_low)) if choices else (0, 0)
        self.pi = Categorical(choices) if choices else None
        self.units = None
        if amounts:
            # An output activation already stands for the range that the user wants.
            self.units = ActionUnits(amounts if network.activation_out == "none" else amounts.unscaled())
            self.register_buffer("action_low", torch.tensor(amounts.action_low), persistent=False)
            self.register_buffer("action_high", torch.tensor(amounts.action_high), persistent=False)

    def phases(self) -> list[Phase]:
        group = Group(list(self.policy_model.parameters()), self.config.policy_model_config.opt_config)
        return [Phase("policy", self.policy_loss, [group])]

    def policy_loss(self, batch: Batch, noise: Tensors) -> Loss:
        out = mask_logits(self.policy_model(batch.obs), batch.mask)
        action, terms = batch.action.reshape(len(out), -1), []
        if self.pi:
            terms.append(-self.pi.log_prob(out[:, : self.n_options], action[:, : self.n_choices].long()))
        if self.units:
            amounts = self.units.to_network(action[:, self.n_choices :])
            terms.append(F.mse_loss(out[:, self.n_options :], amounts, reduction="none").mean(dim=1))
        return Loss((batch.weight * sum(terms[1:], terms[0])).mean())

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        out, parts = mask_logits(self.policy_model(obs), mask), []
        if self.pi:
            parts.append(self.pi.mode(out[:, : self.n_options]))
        if self.units:
            amounts = self.units.to_environment(out[:, self.n_options :])
            parts.append(amounts.clamp(self.action_low, self.action_high))
        return torch.cat([part.float() for part in parts], dim=1) if len(parts) > 1 else parts[0]

    def diagnostics(self) -> dict[str, float]:
        return parameter_statistics(self.policy_model) if self.config.record_verbose_level >= 2 else {}

    def weight_files(self) -> dict[str, Tensors]:
        return {"policy_model.pt": named_weights(self.policy_model)}
