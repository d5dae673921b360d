"""Implements `network.memory`: recurrent cells through which an actor and a critic remember the episode."""

import torch
from torch import Tensor, nn

from border_hydra.config.parts import NetworkConfig
from border_hydra.errors import InputError

CELLS = 2  # the actor's and the critic's, apart so that neither loss drowns the other


class Cells(nn.Module):
    """`count` GRUs or LSTMs, stepped in one batched product. A row of state holds them all."""

    def __init__(self, in_dim: int, config: NetworkConfig, count: int) -> None:
        super().__init__()
        self.lstm, self.size, self.count = config.memory == "lstm", config.memory_size, count
        self.width = count * self.size * (2 if self.lstm else 1)
        gates = self.size * (4 if self.lstm else 3)
        self.weight_in, self.weight_hidden = (
            nn.Parameter(torch.stack([nn.init.orthogonal_(torch.empty(rows, gates)) for _ in range(count)]))
            for rows in (in_dim, self.size)
        )
        self.bias = nn.Parameter(torch.zeros(count, 1, gates))

    def from_input(self, x: Tensor) -> Tensor:
        """Return the part of the gates that the inputs, (count, B, in_dim), give."""
        return torch.baddbmm(self.bias, x, self.weight_in)

    def split_state(self, state: Tensor) -> list[Tensor]:
        """Split the state into the hidden state, (count, B, size), and for an LSTM the cell state too."""
        return list(state.unflatten(1, (self.count, -1)).transpose(0, 1).split(self.size, dim=2))

    def step(self, gates: Tensor, cells: list[Tensor]) -> list[Tensor]:
        from_hidden = torch.bmm(cells[0], self.weight_hidden)
        if self.lstm:
            input_gate, forget, new, output_gate = (gates + from_hidden).split(self.size, dim=2)
            cell = forget.sigmoid() * cells[1] + input_gate.sigmoid() * new.tanh()
            return [output_gate.sigmoid() * cell.tanh(), cell]
        (reset, keep, new), old = gates.split(self.size, dim=2), from_hidden.split(self.size, dim=2)
        new = (new + (reset + old[0]).sigmoid() * old[2]).tanh()
        return [new + (keep + old[1]).sigmoid() * (cells[0] - new)]


class Memory(Cells):
    """PPO's two cells."""

    def __init__(self, in_shape: tuple[int, ...], config: NetworkConfig) -> None:
        if len(in_shape) > 1:
            raise InputError(
                f"network.memory={config.memory} needs pixels to be encoded first. Try network=cnn."
            )
        super().__init__(in_shape[0], config, CELLS)
        self.out_dim = in_shape[0] + self.size

    def forward(
        self, x: Tensor, state: Tensor, ends: Tensor | None = None, steps: int = 1
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the actor's input, the critic's and the next state. Each input is `x` and a cell's output.

        The rows are sequences of `steps`: all their first steps, then all their second ones, and so on. Only
        the first steps' `state` is read, and it is cleared after a step that `ends` an episode.
        """
        both = x.expand(CELLS, -1, -1)
        from_input = self.from_input(both)
        if steps == 1:
            cells = self.step(from_input, self.split_state(state))
            hidden = cells[0]
        else:
            assert ends is not None
            cells, outputs = self.split_state(state[: len(x) // steps]), []
            continuing = (1 - ends)[:, None].chunk(steps)
            for gates, continues in zip(from_input.chunk(steps, dim=1), continuing, strict=True):
                cells = self.step(gates, cells)
                outputs.append(cells[0])
                cells = [each * continues for each in cells]
            hidden = torch.cat(outputs, dim=1)
        for_actor, for_critic = torch.cat([both, hidden], dim=2).unbind()
        return for_actor, for_critic, torch.cat(cells, dim=2).transpose(0, 1).flatten(1)
