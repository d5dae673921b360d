"""A continued study composes new trials, perhaps from defaults or config files that have changed since."""

from border_hydra.config.compose.raw import Raw, value_at
from border_hydra.config.resuming import changed_keys
from border_hydra.config.schema import with_defaults


def drifted(new: Raw, stored: Raw, again: Raw) -> list[str]:
    """The keys in which an earlier trial, composed `again`, departs from what it `stored`, as `new` does.

    A key that depends on the trial is not among them, as it differs between `new` and `again`.
    """
    new, stored, again = map(with_defaults, (new, stored, again))
    return [key for key in changed_keys(stored, again) if value_at(new, key) == value_at(again, key)]
