"""PPO's networks: a policy and a state value, behind any shared encoder and memory."""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Tuple
from torch import Tensor, nn

from border_hydra.buffers.spec import Field
from border_hydra.config.agents import PpoConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks.build import build_network, initialize_orthogonally
from border_hydra.networks.cnn import SharedEncoder
from border_hydra.networks.distributions import distribution_for, mask_logits
from border_hydra.networks.files import named_weights
from border_hydra.networks.layers import BatchRenorm, Dropout
from border_hydra.networks.memory import Memory
from border_hydra.networks.privileged import Columns
from border_hydra.networks.torch_layers import BatchNorm


class Features(NamedTuple):
    """The inputs of the actor's and the critic's heads, before any privileged keys join the critic's."""

    for_actor: Tensor
    for_critic: Tensor
    state: dict[str, Tensor]  # the memory after these observations
    obs: Tensor  # whole, with any privileged keys


class ActorCritic(nn.Module):
    """Computes `features` from observations, and from those the `policy` and the `value`.

    Privileged keys reach only the critic's head. Acting steps the memory, and so that cannot have them.
    """

    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__()
        policy, value = config.policy_config, config.value_config
        seen = spaces.for_actor
        self.encoder = SharedEncoder(seen, policy, value)
        shape = self.encoder.output_spaces(seen).obs_shape
        unshared = seen.images and self.encoder.net is None and "cnn" in (policy.kind, value.kind)
        if policy.memory != "none" and unshared:
            raise InputError(
                f"With network.memory={policy.memory}, actor and critic share the convolutions before the "
                "memory, so both must be network=cnn."
            )
        self.memory = None if policy.memory == "none" else Memory(shape, policy)
        self.state = {"memory": Field((self.memory.width,))} if self.memory else {}
        shape = (self.memory.out_dim,) if self.memory else shape
        self.actor = build_network(policy, shape, spaces.action_dim, "agent.policy_config")
        self.seen = Columns(spaces.obs_columns(privileged=False)) if spaces.privileged else None
        self.privileged = None
        if spaces.privileged and (self.encoder.net or self.memory):
            self.privileged = Columns(spaces.obs_columns(privileged=True))
            shape = _with_privileged(shape[0], spaces.critics_only)
        elif spaces.privileged:
            shape = spaces.obs_shape
        self.critic = build_network(value, shape, 1, "agent.value_config")
        policy_layers = (*self.encoder.modules(), *self.actor.modules())
        if any(isinstance(layer, Dropout | BatchRenorm | BatchNorm) for layer in policy_layers):
            raise InputError(
                "PPO compares its policy with the one that acted, and dropout or batch norm would make them "
                "differ at equal weights. Leave both out of the policy's network; agent.value_config may "
                "have them."
            )
        self.pi = distribution_for(spaces, config.log_std_init)
        for net, part, gain in (
            (self.actor, policy, 0.01),
            (self.critic, value, 1.0),
            (self.encoder.net, value, 1.0),
        ):
            if net and config.ortho_init and part._target_ is None:
                initialize_orthogonally(net, last_gain=gain)

    def features(
        self, obs: Tensor, state: dict[str, Tensor], ends: Tensor | None = None, steps: int = 1
    ) -> Features:
        """Run the encoder and the memory. `ends` and `steps` describe sequences, as in `Memory.forward`."""
        features = self.encoder(self.seen(obs) if self.seen else obs)
        if self.memory is None:
            return Features(features, features, {}, obs)
        for_actor, for_critic, memory = self.memory(features, state["memory"], ends, steps)
        return Features(for_actor, for_critic, {"memory": memory}, obs)

    def policy(self, features: Features, mask: Tensor | None) -> Tensor:
        """Return the parameters of the distribution `pi`: masked logits, means, or both."""
        return mask_logits(self.actor(features.for_actor), mask)

    def value(self, features: Features) -> Tensor:
        inputs = features.for_critic
        if self.privileged:
            inputs = torch.cat([inputs, self.privileged(features.obs)], dim=1)
        elif self.seen:  # with no encoder and no memory, the critic takes the observation as it is
            inputs = features.obs
        return self.critic(inputs).squeeze(1)

    def weight_files(self) -> dict[str, dict[str, Tensor]]:
        files = {
            "actor.pt": named_weights(self.actor) | named_weights(self.pi),
            "critic.pt": named_weights(self.critic),
        }
        files |= self.encoder.weight_files()
        if self.memory:
            files["memory.pt"] = named_weights(self.memory)
        return files


def _with_privileged(width: int, privileged: Spaces) -> tuple[int, ...]:
    """Return the shape of `width` features followed by the privileged keys, with any images among those."""
    joined = Tuple([Box(-np.inf, np.inf, (width,)), privileged.observation])
    return privileged.replace(
        observation=joined, image_leaves=[n + 1 for n in privileged.image_leaves]
    ).obs_shape
