"""How a hyperparameter search tells a run which of its members to end early."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

# It takes an evaluation's updates and env steps, each run folder's score with the better one higher, and
# whether the runs have reached their end. It returns the folders of the runs to prune.
Pruner = Callable[[tuple[int, int], Mapping[Path, float], bool], Collection[Path]]
