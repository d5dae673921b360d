"""PPO's networks: a policy and a state value, behind any shared encoder and memory."""

from typing import NamedTuple

from torch import Tensor, nn

from border_hydra.buffers.spec import Field
from border_hydra.config.agents import PpoConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks.build import build_network, initialize_orthogonally
from border_hydra.networks.cnn import SharedEncoder
from border_hydra.networks.distributions import Categorical, DiagonalGaussian, mask_logits
from border_hydra.networks.files import named_weights
from border_hydra.networks.layers import BatchRenorm, Dropout
from border_hydra.networks.memory import Memory
from border_hydra.networks.torch_layers import BatchNorm


class Features(NamedTuple):
    """The inputs of the actor's and the critic's heads, which differ only with a memory."""

    for_actor: Tensor
    for_critic: Tensor
    state: dict[str, Tensor]  # the memory after these observations


class ActorCritic(nn.Module):
    """Computes `features` from observations, and from those the `policy` and the `value`."""

    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__()
        policy, value = config.policy_config, config.value_config
        self.encoder = SharedEncoder(spaces, policy, value)
        shape = self.encoder.output_spaces(spaces).obs_shape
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
        policy_layers = (*self.encoder.modules(), *self.actor.modules())
        if any(isinstance(layer, Dropout | BatchRenorm | BatchNorm) for layer in policy_layers):
            raise InputError(
                "PPO compares its policy with the one that acted, and dropout or batch norm would make them "
                "differ at equal weights. Leave both out of the policy's network; agent.value_config may "
                "have them."
            )
        continuous = spaces.actions.kind == "continuous"
        self.pi = DiagonalGaussian(spaces, config.log_std_init) if continuous else Categorical(spaces)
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
        features = self.encoder(obs)
        if self.memory is None:
            return Features(features, features, {})
        for_actor, for_critic, memory = self.memory(features, state["memory"], ends, steps)
        return Features(for_actor, for_critic, {"memory": memory})

    def policy(self, features: Features, mask: Tensor | None) -> Tensor:
        """Return the parameters of the distribution `pi`: masked logits, or means."""
        return mask_logits(self.actor(features.for_actor), mask)

    def value(self, features: Features) -> Tensor:
        return self.critic(features.for_critic).squeeze(1)

    def weight_files(self) -> dict[str, dict[str, Tensor]]:
        files = {
            "actor.pt": named_weights(self.actor) | named_weights(self.pi),
            "critic.pt": named_weights(self.critic),
        }
        files |= self.encoder.weight_files()
        if self.memory:
            files["memory.pt"] = named_weights(self.memory)
        return files
