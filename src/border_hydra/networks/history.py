"""Implements `network.memory` for agents that learn from replay: one cell in front of all their networks."""

from typing import Any

import torch
from torch import Tensor, nn

from border_hydra.config.parts import NetworkConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks.action_units import ActionUnits
from border_hydra.networks.cnn import SharedEncoder
from border_hydra.networks.memory import Cells


class History(nn.Module):
    """Turns an episode so far into features: the observation, after any image encoder, and a cell's output.

    The cell reads each observation with the action before it. A row of state holds the cell's state, and
    then that action.
    """

    def __init__(self, spaces: Spaces, *configs: NetworkConfig) -> None:
        super().__init__()
        memory = f"network.memory={configs[0].memory}"
        if spaces.privileged:
            raise InputError(
                f"With {memory}, actor and critics share one memory, which cannot keep "
                f"{', '.join(spaces.privileged)} from the actor. Set env.privileged=[], or try agent=ppo."
            )
        self.encoder = SharedEncoder(spaces, *configs)
        if spaces.images and self.encoder.net is None:
            raise InputError(f"With {memory}, images are encoded before the memory. Set network=cnn.")
        (width,) = self.encoder.output_spaces(spaces).obs_shape
        self.n_actions, self.units = spaces.action_dim, None if spaces.discrete else ActionUnits(spaces)
        self.cell = Cells(width + self.n_actions, configs[0], count=1)
        self.out_dim, self.width = width + self.cell.size, self.cell.width + self.n_actions

    def output_spaces(self, spaces: Spaces) -> Spaces:
        """Return the spaces to build the networks for: the features take the observation's place."""
        return spaces.with_features(self.out_dim)

    def forward(self, obs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, and the cell's state after these observations."""
        x = self.encoder(obs)
        carried, action = state.split([self.cell.width, self.n_actions], dim=1)
        cells = self.cell.step(self._gates(x, action), self.cell.split_state(carried))
        return torch.cat([x, cells[0][0]], dim=1), torch.cat(cells, dim=2)[0]

    def next_state(self, carried: Tensor, action: Tensor) -> Tensor:
        """Return the state for the next step, from the cell's and the action that was then taken."""
        return torch.cat([carried, self._encoded(action)], dim=1)

    def unroll(self, batch: Any, steps: int) -> tuple[Tensor, Tensor]:
        """Return what `forward` would at each row of a batch of sequences, from their first rows' state."""
        x, count = self.encoder(batch.obs), len(batch.obs) // steps
        carried, first_action = batch.memory[:count].split([self.cell.width, self.n_actions], dim=1)
        continuing = (1 - batch.ends)[:, None]
        before = torch.cat([first_action, (self._encoded(batch.action) * continuing)[:-count]])
        cells, outputs = self.cell.split_state(carried), []
        all_gates = self._gates(x, before).chunk(steps, dim=1)
        for gates, continues in zip(all_gates, continuing.chunk(steps), strict=True):
            outputs.append(self.cell.step(gates, cells))
            cells = [each * continues for each in outputs[-1]]
        cells = [torch.cat(part, dim=1)[0] for part in zip(*outputs, strict=True)]
        return torch.cat([x, cells[0]], dim=1), torch.cat(cells, dim=1)

    def _gates(self, x: Tensor, action: Tensor) -> Tensor:
        return self.cell.from_input(torch.cat([x, action], dim=1).unsqueeze(0))

    def _encoded(self, action: Tensor) -> Tensor:
        if self.units is not None:
            return self.units.to_network(action)
        return (action.unsqueeze(1) == torch.arange(self.n_actions, device=action.device)).float()
