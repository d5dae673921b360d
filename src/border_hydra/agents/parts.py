"""Building blocks for the phases, targets and acting of an agent with an actor and a `MultiCritic`."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from border_hydra.agents.core.base import Batch, Group, Loss, Noise, Phase, Target, Tensors
from border_hydra.agents.core.losses import categorical_td_loss, td_loss
from border_hydra.agents.core.remembering import Remembering
from border_hydra.config.agents import ActorCriticConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import (
    DeterministicActor,
    GaussianActor,
    MultiCritic,
    SharedEncoder,
    build_actor_network,
    named_weights,
)
from border_hydra.networks.action_units import ActionUnits
from border_hydra.networks.distributions import Categorical, mask_logits
from border_hydra.networks.dynamics import Dynamics

LossFunction = Callable[[Batch, Tensors], Loss]


class ActorAndCritics(Remembering):
    """A mixin for actor-critic agents with continuous actions. List it before `Agent`."""

    shared_encoder: SharedEncoder
    actor: GaussianActor | DeterministicActor
    critic: MultiCritic
    config: ActorCriticConfig
    gamma: Tensor

    def actor_phase(self, loss: LossFunction, every: int = 1, *others: Group) -> Phase:
        """Return the phase that trains the actor, and any `others`, on this loss."""
        groups = [actor_group(self.actor), *others]
        return self.with_memory(Phase("actor", on_features(self.shared_encoder, loss), groups, every))

    def critic_phase(self, loss: LossFunction) -> Phase:
        """Return the phase that trains the critics, and any memory or shared encoder, on this loss.

        It also trains any model that `critic.dynamics_units` asks for, on its own error.
        """
        critic, encoder = self.critic, self.shared_encoder
        groups = [critic_group(critic, encoder)]
        if critic.dynamics:
            loss = _with_dynamics_loss(loss, critic.dynamics, critic.units)
            groups.append(Group(list(critic.dynamics.parameters()), critic.config.opt_config))
        phase = Phase("critic", on_features(encoder, loss, trains=True), groups)
        return self.with_memory(phase, trains=True)

    def fit_critics(self, batch: Batch, target: Tensor, next_action: Tensor) -> Loss:
        """Return the critics' mean TD loss for `target`, or their cross-entropy if they are categorical."""
        critic = self.critic
        if critic.atoms:
            with torch.no_grad():
                next_logits = critic.quantiles_tgt(batch.next_obs, next_action)
            logits, discount = critic.quantiles(batch.obs, batch.action), batch.discount(self.gamma)
            loss = categorical_td_loss(critic, logits, next_logits, target, discount, batch.weight)
        else:
            loss = td_loss(
                critic.qvals(batch.obs, batch.action), target, batch.weight, self.config.critic_loss
            )
        loss.metrics["tgt_mean"] = target.mean()
        return loss

    def act(self, obs: Tensor) -> Tensor:
        return self.actor.act(self.shared_encoder(obs))

    def explore_noise(self) -> dict[str, Noise]:
        return {"action": Noise("normal", (self.actor.action_dim,))}

    def q_values(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.critic.qvals_min(self.shared_encoder(obs), *action)

    def weight_files(self) -> dict[str, Tensors]:
        files = self.actor.weight_files() | self.critic.weight_files()
        return files | self.shared_encoder.weight_files() | self.memory_file()


class GaussianActing(ActorAndCritics):
    """An `ActorAndCritics` mixin that explores by sampling from its Gaussian actor."""

    actor: GaussianActor

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor) -> Tensor:
        return self.actor(self.shared_encoder(obs)).sample(noise["action"])


class CategoricalActing(Remembering):
    """A mixin for actor-critics with discrete actions: an actor of logits, and a value for each action."""

    def add_actor_and_critics(self, config: ActorCriticConfig, spaces: Spaces) -> Spaces:
        """Build the networks, and return the spaces that they see behind any memory or shared encoder."""
        spaces = self.add_memory(config, spaces)
        self.shared_encoder = SharedEncoder(spaces, *config.networks)
        encoded, policy = self.shared_encoder.output_spaces(spaces), config.actor_config.policy_config
        self.actor = build_actor_network(policy, encoded, spaces.action_dim, "actor.policy_config")
        self.critic = MultiCritic(config.critic_config, encoded, per_action=True)
        self.pi = Categorical(spaces)
        return encoded

    def critic_phase(self, loss: LossFunction) -> Phase:
        encoder = self.shared_encoder
        phase = Phase("critic", on_features(encoder, loss, trains=True), [critic_group(self.critic, encoder)])
        return self.with_memory(phase, trains=True)

    def logits(self, features: Tensor, mask: Tensor | None) -> Tensor:
        return mask_logits(self.actor(features), mask)

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.pi.mode(self.logits(self.shared_encoder(obs), mask))

    def explore_noise(self) -> dict[str, Noise]:
        return {"action": Noise("uniform", self.pi.noise_shape)}

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.pi.sample(self.logits(self.shared_encoder(obs), mask), noise["action"])

    def q_values(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.critic.online(self.shared_encoder(obs)).amin(dim=0)

    def weight_files(self) -> dict[str, Tensors]:
        files = {"actor.pt": named_weights(self.actor, "actor.")} | self.critic.weight_files()
        return files | self.shared_encoder.weight_files() | self.memory_file()


def of_actions(values: Tensor, action: Tensor) -> Tensor:
    """Pick each critic's value of the actions taken: (critics, B, actions) → (critics, B)."""
    return values.gather(2, action.view(1, -1, 1).expand(len(values), -1, -1)).squeeze(2)


def on_features(encoder: SharedEncoder, loss: LossFunction, trains: bool = False) -> LossFunction:
    """Wrap a loss so that `batch.obs` holds the shared encoder's features.

    With `trains`, gradients reach the encoder through `batch.obs`, and `batch.next_obs` is encoded too.
    """

    def encoded(batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            untrained = encoder(batch.next_obs if trains else batch.obs)
        if trains:
            return loss(batch._replace(obs=encoder(batch.obs), next_obs=untrained), noise)
        return loss(batch._replace(obs=untrained), noise)

    return loss if encoder.net is None else encoded


def _with_dynamics_loss(loss: LossFunction, dynamics: Dynamics, units: ActionUnits) -> LossFunction:
    """Add the gradient of the model's error to a loss, whose recorded value stays as it is."""

    def both(batch: Batch, noise: Tensors) -> Loss:
        own, action = loss(batch, noise), units.to_network(batch.action)
        error = dynamics.loss(batch.obs, action, batch.reward, batch.next_obs, batch.weight)
        metrics = own.metrics | {"loss_dynamics": error.detach()}
        return replace(own, value=own.value + (error - error.detach()), metrics=metrics)

    return both


def actor_group(actor: GaussianActor | DeterministicActor) -> Group:
    """Return the actor's parameters, with the config of their optimizer."""
    return Group(list(actor.parameters()), actor.config.opt_config)


def critic_group(critic: MultiCritic, encoder: SharedEncoder | None = None) -> Group:
    """Return one optimizer group for all the online critics and any encoder before them."""
    return Group(
        [*critic.online.parameters(), *(encoder.parameters() if encoder else ())], critic.config.opt_config
    )


def critic_target(critic: MultiCritic, every: int = 1) -> Target:
    """Return the soft update of the critics' target networks."""
    return Target(list(critic.online.parameters()), list(critic.target.parameters()), critic.tau, every)
