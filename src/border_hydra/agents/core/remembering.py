"""A mixin that gives `network.memory` to an agent that learns from replay, with no change to its losses."""

from dataclasses import replace

import torch
from torch import nn

from border_hydra.agents.core.base import Batch, Group, Loss, Phase, Tensors
from border_hydra.buffers.spec import DataSpec, Field
from border_hydra.config.agents import SequenceConfig
from border_hydra.config.parts import NetworkConfig, parts_of
from border_hydra.config.run import AgentConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks.files import named_weights
from border_hydra.networks.history import History


class Remembering:
    """Puts a `History` in front of the networks. List it before `Agent`.

    Its features then take the place of `obs` in `act`, `explore`, `q_values` and the losses, as a shared
    encoder's do. Only the critic's loss trains it, so that an actor's cannot drown that or be drowned.
    """

    episode_memory: History | None

    def add_memory(self, config: AgentConfig, spaces: Spaces) -> Spaces:
        """Add any memory that the config asks for, and return the spaces to build the networks for."""
        networks = parts_of(config, NetworkConfig)
        if networks[0].memory == "none":
            self.episode_memory = None
            return spaces
        assert isinstance(config, SequenceConfig)
        self._steps, self._burn_in = config.sequence_length, config.burn_in
        self.episode_memory = History(spaces, *networks)
        return self.episode_memory.output_spaces(spaces)

    def data_spec(self) -> DataSpec:
        spec: DataSpec = super().data_spec()  # type: ignore[misc]  # the agent's
        if (history := memory_of(self)) is None:
            return spec
        state = {**spec.state, "memory": Field((history.width,))}
        return replace(spec, state=state, sequence=self._steps, burn_in=self._burn_in)

    def with_memory(self, phase: Phase, trains: bool = False, target: History | None = None) -> Phase:
        """Return the phase with the memory's features as `batch.obs`.

        If it `trains` the memory, its first group takes those weights, and `batch.next_obs` has features too:
        its own, or those of its `target` network.
        """
        if (history := memory_of(self)) is None:
            return phase

        def loss(batch: Batch, noise: Tensors) -> Loss:
            if not trains:
                with torch.no_grad():
                    features, _ = history.unroll(batch, self._steps)
                return phase.loss(batch._replace(obs=features), noise)
            features, carried = history.unroll(batch, self._steps)
            with torch.no_grad():  # one more step from each row, which is right at a time limit too
                carried = carried if target is None else target.unroll(batch, self._steps)[1]
                following, _ = (target or history)(batch.next_obs, history.next_state(carried, batch.action))
            return phase.loss(batch._replace(obs=features, next_obs=following), noise)

        first, *others = phase.groups
        weights: list[nn.Parameter] = [*first.parameters, *(history.parameters() if trains else ())]
        return replace(phase, loss=loss, groups=[Group(weights, first.optimizer), *others])

    def memory_file(self) -> dict[str, Tensors]:
        history = memory_of(self)
        return {} if history is None else {"memory.pt": named_weights(history)}


def memory_of(agent: object) -> History | None:
    """Return the memory that `Remembering.add_memory` gave the agent, if any."""
    return getattr(agent, "episode_memory", None) if isinstance(agent, Remembering) else None
