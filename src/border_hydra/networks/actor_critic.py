"""A policy and a state's value, behind whatever encoder and memory their configs ask for."""

from typing import NamedTuple

from torch import Tensor, nn

from border_hydra.buffers.spec import Field
from border_hydra.config.agents import PpoConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks.build import build_network, initialize_orthogonally
from border_hydra.networks.cnn import SharedEncoder
from border_hydra.networks.distributions import Categorical, FreeGaussian, rule_out
from border_hydra.networks.files import named_weights
from border_hydra.networks.layers import BatchRenorm, Dropout
from border_hydra.networks.memory import Memory
from border_hydra.networks.torch_layers import BatchNorm


class Seen(NamedTuple):
    by_actor: Tensor
    by_critic: Tensor
    state: dict[str, Tensor]  # after these observations


class ActorCritic(nn.Module):
    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__()
        policy, value = config.policy_config, config.value_config
        self.encoder = SharedEncoder(spaces, policy, value)
        shape = self.encoder.after(spaces).obs_shape
        if policy.memory != "none" and self.encoder.net is None and "cnn" in (policy.kind, value.kind):
            raise InputError(
                f"With network.memory={policy.memory}, actor and critic share the convolutions before the "
                "memory, so both must be network=cnn."
            )
        self.memory = None if policy.memory == "none" else Memory(shape, policy)
        self.state = {"memory": Field((self.memory.width,))} if self.memory else {}
        shape = (self.memory.out_dim,) if self.memory else shape
        self.actor = build_network(policy, shape, spaces.action_dim, "agent.policy_config")
        self.critic = build_network(value, shape, 1, "agent.value_config")
        deciding = (*self.encoder.modules(), *self.actor.modules())
        if any(isinstance(layer, Dropout | BatchRenorm | BatchNorm) for layer in deciding):
            raise InputError(
                "PPO compares its policy with the one that acted, and dropout or batch norm would make them "
                "differ at equal weights. Leave both out of the policy's network; agent.value_config may "
                "have them."
            )
        continuous = spaces.actions.kind == "continuous"
        self.pi = FreeGaussian(spaces, config.log_std_init) if continuous else Categorical(spaces)
        for net, part, gain in (
            (self.actor, policy, 0.01),
            (self.critic, value, 1.0),
            (self.encoder.net, value, 1.0),
        ):
            if net and config.ortho_init and part._target_ is None:
                initialize_orthogonally(net, last_gain=gain)

    def see(self, obs: Tensor, state: dict[str, Tensor], ends: Tensor | None = None, steps: int = 1) -> Seen:
        """`ends` and `steps` are for sequences, as `Memory` takes them."""
        features = self.encoder(obs)
        if self.memory is None:
            return Seen(features, features, {})
        for_actor, for_critic, memory = self.memory(features, state["memory"], ends, steps)
        return Seen(for_actor, for_critic, {"memory": memory})

    def policy(self, seen: Seen, mask: Tensor | None) -> Tensor:
        """What `pi` reads as a distribution."""
        return rule_out(self.actor(seen.by_actor), mask)

    def value(self, seen: Seen) -> Tensor:
        return self.critic(seen.by_critic).squeeze(1)

    def weight_files(self) -> dict[str, dict[str, Tensor]]:
        files = {
            "actor.pt": named_weights(self.actor) | named_weights(self.pi),
            "critic.pt": named_weights(self.critic),
        }
        return (
            files
            | self.encoder.weight_files()
            | ({"memory.pt": named_weights(self.memory)} if self.memory else {})
        )
