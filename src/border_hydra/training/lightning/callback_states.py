"""The state of a Trainer's callbacks, as a checkpoint holds it."""

import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping, Timer

from border_hydra.runs.console import log
from border_hydra.runs.state_file import State, check_storable


class CallbackStates:
    def __init__(self, named: dict[str, pl.Callback]) -> None:
        """`named` callbacks are saved under these names, and any others under their `state_key`."""
        self._named = named
        self._unstorable: list[str] = []

    def of(self, trainer: pl.Trainer) -> dict[str, pl.Callback]:
        callbacks: list[pl.Callback] = trainer.callbacks  # type: ignore[attr-defined]
        return {each.state_key: each for each in callbacks if each not in self._named.values()} | self._named

    def state_dict(self, trainer: pl.Trainer) -> State:
        """A state that no checkpoint can hold is left out, so that the run is still saved."""
        callbacks, states = self.of(trainer), {}
        for name, callback in callbacks.items():
            if state := callback.state_dict():
                try:
                    check_storable(state, name)
                    states[name] = state
                except TypeError as error:
                    if name not in self._unstorable:
                        self._unstorable.append(name)
                        log.warning(f"{error} Its state is left out, so a resume will not be exact.")
        keys = {name: callbacks[name].state_key for name in states}
        return {"callbacks": states, "callback_keys": keys, "unstorable": self._unstorable}

    def load_state_dict(self, trainer: pl.Trainer, saved: State) -> list[str]:
        """Returns the reasons why the run will not go on exactly as it would have."""
        callbacks = self.of(trainer)
        reasons = [f"the state of {name} could not be saved" for name in saved["unstorable"]]
        for name, state in saved["callbacks"].items():
            callback = callbacks.get(name)
            if callback is None:
                # A config's callback was removed on purpose, and these two have no say in what is learned.
                if state and not name.startswith(("callbacks.", "ModelCheckpoint", "Timer")):
                    reasons.append(f"it was fitted with {name.partition('{')[0]}, which this Trainer lacks")
            elif state and saved.get("callback_keys", {}).get(name, callback.state_key) == callback.state_key:
                given = {"patience": callback.patience} if isinstance(callback, EarlyStopping) else {}
                callback.load_state_dict(state | given)
        return reasons

    def out_of_time(self, trainer: pl.Trainer) -> bool:
        left = [each.time_remaining() for each in self.of(trainer).values() if isinstance(each, Timer)]
        return any(seconds is not None and seconds <= 0 for seconds in left)
