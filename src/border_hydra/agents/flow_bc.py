"""Cloning by flow matching (Lipman et al. 2023), which draws one of the data's ways and not their mean."""

import math
from typing import Any

import torch
from torch import Tensor

from border_hydra.agents.core.base import Acted, Agent, Group, Loss, Noise, Phase, Tensors
from border_hydra.buffers.spec import Chunk, DataSpec, Field
from border_hydra.config.agents import FlowBcConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import SharedEncoder, build_network, named_weights


class FlowBc(Agent):
    """Noise x₀ moves to a chunk of actions a along xₜ = (1 − t)·x₀ + t·a.

    The network predicts a, from which the velocity is (a − xₜ)/(1 − t). Where the data has one way, it then
    has no more to learn than BC's.
    """

    config_class = FlowBcConfig
    config: FlowBcConfig
    action_low: Tensor
    action_high: Tensor

    def __init__(self, config: FlowBcConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.shape = (config.chunk, spaces.action_dim)
        whole = spaces.replace(privileged=(), policy_key=None)  # those keys are 0, in the loss as in acting
        self.encoder = SharedEncoder(whole, config.flow_config)
        features, size = math.prod(self.encoder.output_spaces(whole).obs_shape), math.prod(self.shape)
        self.net = build_network(config.flow_config, (features + size + 1,), size, "agent.flow_config")
        self.register_buffer("action_low", torch.tensor(spaces.action_low), persistent=False)
        self.register_buffer("action_high", torch.tensor(spaces.action_high), persistent=False)

    def data_spec(self) -> DataSpec:
        # `plan` has the chunk's actions that are yet to be taken, and `planned` their number.
        state = {"plan": Field(self.shape), "planned": Field((1,))} if self.config.chunk > 1 else {}
        return DataSpec(state=state, derived={"chunk": Chunk("action", self.config.chunk)}, keeps_state=False)

    def phases(self) -> list[Phase]:
        return [Phase("policy", self.flow_loss, [Group(list(self.parameters()), self.config.opt_config)])]

    def update_noise(self) -> dict[str, Noise]:
        return {"start": Noise("normal", self.shape), "time": Noise("uniform", (1,))}

    def predict(self, features: Tensor, x: Tensor, time: Tensor) -> Tensor:
        return self.net(torch.cat([features.flatten(1), x.flatten(1), 4 * time - 2], dim=1)).unflatten(
            1, self.shape
        )

    def flow_loss(self, batch: Any, noise: Tensors) -> Loss:
        chunk, time = self.scaling.actions.to_network(batch.chunk), noise["time"]
        x = noise["start"] + time.unsqueeze(2) * (chunk - noise["start"])
        features = self.encoder(self.scaling.without_privileged(batch.obs))
        error = (self.predict(features, x, time) - chunk).square().mean(dim=2)
        return Loss((batch.weight.unsqueeze(1) * batch.chunk_valid * error).sum() / batch.chunk_valid.sum())

    def follow_flow(self, obs: Tensor, x: Tensor, state: Tensors | None) -> Acted:
        """Take Euler steps from the noise `x`, and act on the result once any earlier chunk is used up."""
        features, steps = self.encoder(obs), self.config.flow_steps
        for step in range(steps):
            time = 0 * x[:, 0, :1] + step / steps
            x = x + (self.predict(features, x, time) - x) / (steps - step)
        chunk = self.scaling.actions.to_environment(x).clamp(self.action_low, self.action_high)
        if not state:
            return Acted(chunk[:, 0])
        goes_on = state["planned"] > 0
        plan = torch.where(goes_on.unsqueeze(2), state["plan"], chunk)
        planned = torch.where(goes_on, state["planned"], float(self.config.chunk)) - 1
        return Acted(
            plan[:, 0], state={"plan": torch.cat([plan[:, 1:], plan[:, :1]], dim=1), "planned": planned}
        )

    def act(self, obs: Tensor, state: Tensors | None = None) -> Acted:
        start = 0 * obs.flatten(1)[:, :1].float().unsqueeze(2).expand(-1, *self.shape)
        return self.follow_flow(obs, start, state)

    def explore_noise(self) -> dict[str, Noise]:
        return {"start": Noise("normal", self.shape)}

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor, state: Tensors | None = None) -> Acted:
        return self.follow_flow(obs, noise["start"], state)

    def weight_files(self) -> dict[str, Tensors]:
        return {"flow.pt": named_weights(self.net)} | self.encoder.weight_files()
