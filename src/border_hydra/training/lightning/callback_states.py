"""Saves the state of a Trainer's callbacks in a run's checkpoint, and restores it."""

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, Timer

from border_hydra.config.secrets import conceal, unconceal
from border_hydra.console import log
from border_hydra.runs.state_file import State, check_storable


class CallbackStates:
    """Collects and restores the `state_dict` of each of a Trainer's callbacks."""

    def __init__(self, named: dict[str, pl.Callback], secret_variables: list[str]) -> None:
        """`named` callbacks are saved under these names, and any others under their `state_key`."""
        self._named, self._secret_variables = named, secret_variables
        self._unstorable: list[str] = []

    def of(self, trainer: pl.Trainer) -> dict[str, pl.Callback]:
        """Return the Trainer's callbacks by the names that their states are saved under."""
        callbacks: list[pl.Callback] = trainer.callbacks  # type: ignore[attr-defined]
        return {each.state_key: each for each in callbacks if each not in self._named.values()} | self._named

    def state_dict(self, callbacks: dict[str, pl.Callback]) -> State:
        """Return the states. One that cannot be stored is left out, so that the run is still saved."""
        states = {}
        for name, callback in callbacks.items():
            if state := callback.state_dict():
                try:
                    check_storable(state, name)
                    states[name] = conceal(state, self._secret_variables)
                except TypeError as error:
                    if name not in self._unstorable:
                        self._unstorable.append(name)
                        log.warning(f"{error} Its state is left out, so a resume will not be exact.")
        keys = {name: callbacks[name].state_key for name in states}
        return {"callbacks": states, "callback_keys": keys, "unstorable": self._unstorable}

    def load_state_dict(self, callbacks: dict[str, pl.Callback], saved: State) -> list[str]:
        """Restore the states, and return any reasons why the resume will not be exact."""
        reasons = [f"the state of {name} could not be saved" for name in saved["unstorable"]]
        for name, state in saved["callbacks"].items():
            callback = callbacks.get(name)
            if callback is None:
                # A config's callback was removed on purpose, and the other two do not affect learning.
                if state and not name.startswith(("callbacks.", "ModelCheckpoint", "Timer")):
                    reasons.append(f"it was fitted with {name.partition('{')[0]}, which this Trainer lacks")
            elif state and saved["callback_keys"].get(name, callback.state_key) == callback.state_key:
                if isinstance(callback, EarlyStopping):  # a resume may have changed its patience
                    state = state | {"patience": callback.patience}
                callback.load_state_dict(unconceal(state, self._secret_variables))
        return reasons

    def out_of_time(self, trainer: pl.Trainer) -> bool:
        """Return whether one of the Trainer's `Timer` callbacks has run out."""
        left = [each.time_remaining() for each in self.of(trainer).values() if isinstance(each, Timer)]
        return any(seconds is not None and seconds <= 0 for seconds in left)
