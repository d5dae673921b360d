"""Sampling the members' batches from their buffers into the engine's inputs."""

from border_hydra.buffers.hindsight import Hindsight
from border_hydra.buffers.pack_sampler import pack_sampler
from border_hydra.buffers.replay import Replay
from border_hydra.engine import Engine
from border_hydra.engine.device_replay import keep_on_device
from border_hydra.training.member import Member


class Sampler:
    """Samples from observations kept on the device, or else for the whole pack at once, where it can."""

    def __init__(self, members: list[Member], engine: Engine) -> None:
        buffers = [member.buffer for member in members]
        self._on_device = keep_on_device(engine, buffers)
        self._sample_pack = None if self._on_device else pack_sampler(buffers, engine.stacked_batches)
        self._batches = (self._on_device or engine).batches
        if members[0].spec.source == "rollout":
            self._batches = engine.batches_read
        n_steps = members[0].config.buffer.n_step > 1
        self._discounts = {member.index: member.discount for member in members} if n_steps else {}

    def sample(self, live: list[Member], opt_steps: int) -> None:
        if self._discounts:
            self._follow_discounts(live)
        if self._sample_pack:
            self._sample_pack([member.index for member in live])
            return
        for member in live:
            try:
                member.buffer.sample_into(self._batches[member.index], opt_steps)
            except Exception as error:  # relabelling runs the environment's code
                member.fail(error)
        if self._on_device:
            self._on_device.deliver()

    def _follow_discounts(self, live: list[Member]) -> None:
        """Have n-step returns summed with each agent's discount, which a schedule or a hook may change."""
        changed = [member for member in live if member.discount != self._discounts[member.index]]
        for member in changed:
            self._discounts[member.index] = member.discount
            if isinstance(member.buffer, Replay | Hindsight):
                member.buffer.set_discount(member.discount)
        if changed and self._sample_pack:
            self._sample_pack.read_discounts()
