"""Proximal policy optimization (Schulman et al. 2017), with generalised advantage estimation."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from border_hydra.agents.core.adaptive_rate import AdaptiveRate
from border_hydra.agents.core.base import Acted, Agent, Group, Loss, Noise, Phase, Tensors
from border_hydra.agents.core.losses import generalized_advantages
from border_hydra.buffers.spec import DataSpec, Derived
from border_hydra.config.agents import PpoConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks.actor_critic import ActorCritic
from border_hydra.networks.distributions import ChoicesAndAmounts

SCALARS = ("gamma", "gae_lambda", "clip_range", "clip_range_vf", "vf_coef", "ent_coef", "target_kl")
AVERAGED = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")


class Ppo(Agent):
    """PPO, for which an opt is the learning from one rollout, and an update is one minibatch of it."""

    config_class = PpoConfig
    unsaved = ("tally", "rate.scale")
    config: PpoConfig
    gamma: Tensor
    gae_lambda: Tensor
    clip_range: Tensor
    clip_range_vf: Tensor
    vf_coef: Tensor
    ent_coef: Tensor
    target_kl: Tensor
    tally: Tensor

    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.net = ActorCritic(config, spaces)
        self.steps = config.sequence_length if self.net.memory else 1
        for name in SCALARS:
            if getattr(config, name) is not None:
                self.scalar(name, getattr(config, name))
        self.rate = None
        if config.desired_kl is not None:
            self.rate = AdaptiveRate(config.desired_kl, config.opt_config.lr, config.min_lr, config.max_lr)
        # Three counts of this opt's updates: all, those that stepped, and those that began before the KL
        # limit was passed. Then the sums of the AVERAGED metrics over the last kind.
        self.register_buffer("tally", torch.zeros(3 + len(AVERAGED)))

    def data_spec(self) -> DataSpec:
        by_row = self.old_log_prob, self.old_value
        derived = {f.__name__: Derived(f, by_row=True, pure=True) for f in by_row}
        derived |= {
            f.__name__: Derived(f) for f in (self.next_value, self.advantage, self.explained_variance)
        }
        if self.config.normalize_advantage is True:
            derived["standard_advantage"] = Derived(
                lambda rollout: _standardized(rollout.advantage, rollout.weight)
            )
        if self.rate:
            derived["old_policy"] = Derived(self.old_policy, (self.net.pi.snapshot_size,), by_row=True)
        return DataSpec("rollout", state=self.net.state, derived=derived, sequence=self.steps)

    def old_log_prob(self, rows: Any) -> Tensor:
        """Return log π(a|s) under the policy that acted, which no update has changed yet."""
        out = self.net.policy(self.net.features(rows.obs, rows._asdict()), rows.mask)
        return self.net.pi.log_prob(out, rows.action)

    def old_policy(self, rows: Any) -> Tensor:
        return self.net.pi.snapshot(self.net.policy(self.net.features(rows.obs, rows._asdict()), rows.mask))

    def old_value(self, rows: Any) -> Tensor:
        return self.net.value(self.net.features(rows.obs, rows._asdict()))

    def state_values(self, obs: Tensor) -> Tensor:
        return self.net.value(self.net.features(obs, {}))

    def next_value(self, rollout: Any) -> Tensor:
        """Return V(s′). That is the next step's `old_value`, but for a time limit and the rollout's end."""
        values, unseen = rollout.old_value.roll(-1, dims=0), rollout.ends > 0
        unseen[-1] = True
        places = (unseen & (rollout.continues > 0)).nonzero()
        size = max(self.config.batch_size or 1, unseen.shape[1])  # a part at a time, which spares memory
        for start in range(0, len(places), size):
            steps, envs = places[start : start + size].unbind(1)
            rows = type(rollout)(*(field[steps, envs] for field in rollout))
            state = self.net.features(rows.obs, rows._asdict()).state if self.net.memory else {}
            values[steps, envs] = self.net.value(self.net.features(rows.next_obs, state))
        return values * rollout.continues

    def advantage(self, rollout: Any) -> Tensor:
        errors = rollout.reward + self.gamma * rollout.continues * rollout.next_value - rollout.old_value
        return generalized_advantages(errors, self.gamma * self.gae_lambda * (1 - rollout.ends))

    def explained_variance(self, rollout: Any) -> Tensor:
        targets = rollout.advantage + rollout.old_value
        left, total = (_variance(each, rollout.weight) for each in (rollout.advantage, targets))
        return torch.where(total > 0, 1 - left / total, 0).expand_as(rollout.reward)

    def phases(self) -> list[Phase]:
        """Train all parameters as one group, so that the gradient's norm is clipped over them together."""
        group = Group(list(self.parameters()), self.config.opt_config)
        return [Phase("ppo", self.loss, [group], lr_scale="rate.scale" if self.rate else None)]

    def loss(self, batch: Any, noise: Tensors) -> Loss:
        config, net, advantage = self.config, self.net, batch.advantage
        mean = partial(_mean, weight=batch.weight)
        if config.normalize_advantage is True:
            advantage = batch.standard_advantage
        elif config.normalize_advantage == "minibatch":  # a rare large loss inflates its own divisor
            advantage = _standardized(advantage, batch.weight)
        features = net.features(batch.obs, batch._asdict(), batch.ends, self.steps)
        out = net.policy(features, batch.mask)
        log_ratio = net.pi.log_prob(out, batch.action) - batch.old_log_prob
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - self.clip_range, 1 + self.clip_range)
        policy_loss = -mean(torch.minimum(ratio * advantage, clipped * advantage))

        value, target = net.value(features), batch.old_value + batch.advantage
        error = (value - target).square()
        if config.clip_range_vf is not None:
            near = value.clamp(batch.old_value - self.clip_range_vf, batch.old_value + self.clip_range_vf)
            error = error.maximum((near - target).square())
        value_loss, entropy = mean(error), mean(net.pi.entropy(out))

        loss = Loss(policy_loss + self.vf_coef * value_loss - self.ent_coef * entropy)
        with torch.no_grad():
            kl, clip_fraction = mean(ratio - 1 - log_ratio), mean((ratio != clipped).float())
            figures = torch.stack([policy_loss, value_loss, entropy, kl, clip_fraction])
            has_moved = self._keep_tally(loss, figures, kl)
            if self.rate:
                loss.metrics["kl"] = exact_kl = mean(net.pi.kl(batch.old_policy, out))
                loss.buffers["rate.scale"] = self.rate.next_scale(exact_kl, has_moved)
            if isinstance(net.pi, ChoicesAndAmounts):  # the amounts' entropy is unbounded, and can hide it
                loss.metrics["choice_entropy"] = mean(net.pi.choices.entropy(net.pi.split(out)[0]))
        loss.metrics["explained_variance"] = batch.explained_variance[0]
        return loss

    def _keep_tally(self, loss: Loss, figures: Tensor, kl: Tensor) -> Tensor:
        """Average the metrics over the opt, and skip the rest of its steps once the KL limit is passed.

        Return whether the update before this one was of the same opt, and took a step.
        """
        tally = torch.where(self.tally[0] < (self.config.n_updates_per_opt or 1), self.tally, 0)
        in_time = steps = tally[1] == tally[0]
        if self.config.target_kl is not None:
            steps = in_time & (kl <= 1.5 * self.target_kl)
            loss.skip = ~steps
        counts = torch.stack([torch.ones_like(steps), steps, in_time]).float()
        loss.buffers["tally"] = tally = tally + torch.cat([counts, figures * in_time])
        loss.metrics = dict(zip(AVERAGED, tally[3:] / tally[2], strict=True)) | {"n_updates": tally[1]}
        return in_time & (tally[0] > 1)

    def act(self, obs: Tensor, state: Tensors | None = None, mask: Tensor | None = None) -> Acted:
        features = self.net.features(obs, state or {})
        return Acted(self.net.pi.mode(self.net.policy(features, mask)), state=features.state)

    def explore_noise(self) -> dict[str, Noise]:
        return {name: Noise(kind, shape) for name, (kind, shape) in self.net.pi.noise.items()}

    def explore(
        self,
        obs: Tensor,
        noise: Tensors,
        env_steps: Tensor,
        state: Tensors | None = None,
        mask: Tensor | None = None,
    ) -> Acted:
        features = self.net.features(obs, state or {})
        draws = (noise[name] for name in self.net.pi.noise)
        return Acted(self.net.pi.sample(self.net.policy(features, mask), *draws), state=features.state)

    def weight_files(self) -> dict[str, Tensors]:
        return self.net.weight_files()


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    """Return the mean over the rows that count. The weight is 1, or 0 for a row that only resets."""
    return (values * weight).sum() / weight.sum().clamp(min=1)


def _variance(values: Tensor, weight: Tensor) -> Tensor:
    return ((values - _mean(values, weight)).square() * weight).sum() / (weight.sum() - 1).clamp(min=1)


def _standardized(advantage: Tensor, weight: Tensor) -> Tensor:
    if advantage.numel() == 1:
        return advantage
    return (advantage - _mean(advantage, weight)) / (_variance(advantage, weight).sqrt() + 1e-8)
