"""Shows the user's hooks one member of a pack at a time, as if it had Lightning's Trainer to itself."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from border_hydra.training.lightning.internals import swap_metrics, swap_optimizers
from border_hydra.training.lightning.logs import Logs
from border_hydra.training.member import Member


class Turns:
    """In a member's turn, what is logged is its own, as are the Trainer's optimizers, metrics and stop."""

    def __init__(self, members: list[Member], logs: Logs) -> None:
        self.member: Member | None = None  # whose turn it is
        self.in_callback = False  # a callback that serves the whole pack runs in no one's turn
        self._members, self._logs = members, logs
        self._view = ExitStack()

    def due(self, hook: str) -> list[Member]:
        """Return the members that get this hook."""
        return [each for each in self._members if each.status == "running" or hook == "teardown"]

    @contextmanager
    def of(self, member: Member | None) -> Iterator[None]:
        """Give this member the turn, or with None the whole pack. A turn that it interrupts then goes on."""
        before = self.member
        self._hand_to(member)
        try:
            with self._logs.as_member(member):
                yield
        finally:
            self._hand_to(before)

    def _hand_to(self, member: Member | None) -> None:
        self.member = member
        if len(self._members) > 1:
            self._view.close()
            if member:
                self._view.enter_context(self._trainer_of(member))

    @contextmanager
    def _trainer_of(self, member: Member) -> Iterator[None]:
        trainer = self._logs.trainer
        optimizers = member.optimizers.optimizers if hasattr(member, "optimizers") else []
        metrics = member.recorder.latest if hasattr(member, "recorder") else {}
        stopped = trainer.should_stop
        logged = self._logs.own_names[member.index]
        with swap_optimizers(trainer, optimizers), swap_metrics(trainer, metrics, logged):
            yield
        if trainer.should_stop and not stopped:
            member.stop()
            stopped = all(each.stop_requested or each.status != "running" for each in self._members)
        trainer.should_stop = stopped
