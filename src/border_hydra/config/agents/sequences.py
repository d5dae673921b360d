"""Defines what the configs of agents that train a memory from replay share."""

from dataclasses import dataclass, field

from border_hydra.config.parts import NetworkConfig, parts_of
from border_hydra.config.run import AgentConfig, RunConfig
from border_hydra.config.values import Count, Natural
from border_hydra.errors import InputError


@dataclass(frozen=True)
class SequenceConfig(AgentConfig):
    """With `network.memory`, a batch is made of sequences of consecutive steps."""

    recurrent = True

    sequence_length: Count = field(default=8, kw_only=True)
    """With `network.memory`, the consecutive steps in a sequence. It must divide the batch size. Longer
    ones take longer to compile."""
    burn_in: Natural = field(default=2, kw_only=True)
    """Of those, the first steps only refresh a state that older weights recorded, and have no loss."""

    def check_run(self, run: RunConfig) -> None:
        networks = parts_of(self, NetworkConfig)
        if not self.recurrent or all(each.memory == "none" for each in networks):
            return
        if len({(each.memory, each.memory_size) for each in networks}) > 1:
            raise InputError(
                "This agent's networks share one memory, but differ in it. Set network.memory and "
                "network.memory_size, which reach them all."
            )
        if self.sequence_length < max(2, self.burn_in + 1):
            raise InputError(
                f"agent.sequence_length={self.sequence_length} leaves a memory nothing to learn from. It "
                f"must be at least 2, and above agent.burn_in={self.burn_in}."
            )
        if run.dataset.source is not None:
            raise InputError(
                f"With network.memory={networks[0].memory}, sequences start from the state that acting "
                "stored, which no dataset holds. Set dataset.source=null, or network.memory=none."
            )
