"""The parallelised Q-network (Gallici et al. 2025): Q(λ) on rollouts, with no replay and no target network.

Layer norm and many copies of the environment keep it stable in their place.
"""

from typing import Any

from torch import Tensor

from border_hydra.agents.core.base import Acted, Agent, Group, Loss, Noise, Phase, Tensors
from border_hydra.agents.core.explorers import build_explorer
from border_hydra.agents.core.losses import generalized_advantages
from border_hydra.buffers.spec import DataSpec, Derived, Field
from border_hydra.config.agents import PqnConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import named_weights
from border_hydra.networks.distributions import masked_argmax, masked_max
from border_hydra.networks.dueling import build_q_network


class Pqn(Agent):
    """PQN, for which an opt is the learning from one rollout, and an update is one minibatch of it."""

    config_class = PqnConfig
    config: PqnConfig
    gamma: Tensor
    q_lambda: Tensor

    def __init__(self, config: PqnConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        shape, key = spaces.obs_shape, "agent.q_config"
        self.qnet = build_q_network(config.q_config, shape, spaces.action_dim, key, config.dueling)
        self.explorer = build_explorer(config.explorer, spaces.action_dim)
        self.scalar("gamma", config.gamma)
        self.scalar("q_lambda", config.q_lambda)

    def data_spec(self) -> DataSpec:
        return DataSpec("rollout", stored={"max_q": Field()}, derived={"target": Derived(self.lambda_return)})

    def lambda_return(self, rollout: Any) -> Tensor:
        """Return Gₜ = rₜ + γ·(λ·Gₜ₊₁ + (1 − λ)·max Q(sₜ₊₁, ·)), and the max alone where no step follows."""
        followed = rollout.ends == 0
        followed[-1] = False
        # Acting has valued each successor, except at a time limit and at the rollout's end.
        next_q, unseen = rollout.max_q.roll(-1, dims=0), ~followed & (rollout.continues > 0)
        if unseen.any():
            mask = None if rollout.next_mask is None else rollout.next_mask[unseen]
            next_q[unseen] = masked_max(self.qnet(rollout.next_obs[unseen]), mask)
        errors = rollout.reward + self.gamma * rollout.continues * next_q - rollout.max_q
        return rollout.max_q + generalized_advantages(errors, self.gamma * self.q_lambda * followed)

    def phases(self) -> list[Phase]:
        return [Phase("critic", self.critic_loss, [Group(list(self.parameters()), self.config.opt_config)])]

    def critic_loss(self, batch: Any, noise: Tensors) -> Loss:
        q = self.qnet(batch.obs).gather(1, batch.action.unsqueeze(1)).squeeze(1)
        metrics = {"pred_mean": q.detach().mean(), "tgt_mean": batch.target.mean()}
        return Loss(0.5 * (batch.weight * (q - batch.target).square()).mean(), metrics)

    def q_values(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.qnet(obs)

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return masked_argmax(self.qnet(obs), mask)

    def explore_noise(self) -> dict[str, Noise]:
        return {"explorer": self.explorer.noise}

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor, mask: Tensor | None = None) -> Acted:
        q = self.qnet(obs)
        return Acted(self.explorer(q, noise["explorer"], env_steps, mask), {"max_q": masked_max(q, mask)})

    def weight_files(self) -> dict[str, Tensors]:
        return {"qnet.pt": named_weights(self.qnet)}
