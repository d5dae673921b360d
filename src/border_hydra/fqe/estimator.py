"""Estimating policies' returns on one dataset, each with an interval and checks of its reliability."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from border_hydra.agents.core.policy import Policy
from border_hydra.config.score import ESTIMATE
from border_hydra.console import log
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.fqe import fit
from border_hydra.fqe.inputs import Inputs
from border_hydra.fqe.straying import Neighbours

MOST_STRAYING, MOST_DRIFT = 0.2, 0.25
FEWEST_EPISODES = 20
_STUDENTS_T = 2.776  # 97.5%, with FITS − 1 degrees of freedom
_CHUNK = 4096
_PACK = 32  # policies fitted at once; each keeps two actions for every row in memory
_METRICS = {
    "estimate": ESTIMATE,
    "ci_low": f"{ESTIMATE}_low",
    "ci_high": f"{ESTIMATE}_high",
    "straying": "eval/straying",
    "drift": "eval/drift",
}


@dataclass(frozen=True)
class Estimate:
    """A policy's estimated discounted return, its 95% interval, and two measures of how far to trust it."""

    estimate: float
    ci_low: float
    ci_high: float
    straying: float  # the share of the data's states in which the policy's action is unlike the data's
    drift: float  # how far it moved in the fit's second half, in deviations of the data's returns

    def metrics(self) -> dict[str, float]:
        return {_METRICS[name]: value for name, value in asdict(self).items()}

    @classmethod
    def recorded(cls, metrics: Mapping[str, float]) -> "Estimate | None":
        """Rebuild an estimate from the result of `metrics`, or return None if these metrics hold none."""
        return cls(**{name: metrics[key] for name, key in _METRICS.items()}) if ESTIMATE in metrics else None

    def doubts(self, more_updates: str) -> list[str]:
        """Return a warning for each reason to distrust the estimate. `more_updates` is the fix to advise."""
        found = []
        if self.straying > MOST_STRAYING:
            found.append(
                f"in {self.straying:.0%} of the data's states, the policy takes an action that the data does "
                "not take there, so the estimate is largely a guess."
            )
        if not self.drift <= MOST_DRIFT:
            found.append(
                f"the fit has not settled: in its second half, the estimate still moved by {self.drift:.2f} "
                f"standard deviations of the data's returns. Try {more_updates}."
            )
        return found


def check_estimable(spaces: Spaces, remembers: bool) -> None:
    """Refuse a policy that fitted Q evaluation cannot handle: one with memory, pictures or mixed actions."""
    if spaces.actions.kind == "mixed":
        raise InputError(
            f"An estimate needs choices alone or amounts alone, but the actions are {spaces.action}."
        )
    if spaces.pixels or remembers:
        what = "has a memory" if remembers else "takes pictures"
        raise InputError(
            f"An estimate needs a policy that acts on one vector of numbers, and this one {what}."
        )


class Estimator:
    """Estimates the returns of the policies that it is called with, all on the same data."""

    def __init__(self, data: Transitions, spaces: Spaces, gamma: float, updates: int | None = None) -> None:
        """`data` must have unscaled rewards, and observations that are encoded by `spaces`."""
        if gamma == 1 and not data.terminated.any():
            raise InputError("No episode of the data terminates, so a return needs a discount below 1.")
        self._inputs, self._gamma = Inputs(data, spaces), gamma
        self._scale, self._neighbours = fit.Scale.of(data, gamma), Neighbours(self._inputs)
        self.updates = updates or fit.default_updates(self._inputs, gamma)
        self.episodes = len(self._inputs.starts)
        self.cut_off = self.episodes - int(np.count_nonzero(data.terminated))
        if self.episodes < FEWEST_EPISODES:
            log.warning(
                f"An estimate's interval comes from reweighting the episodes, and the data has only "
                f"{self.episodes}. With fewer than {FEWEST_EPISODES}, it is too narrow."
            )
        self.data_return = float(data.returns_to_go(gamma)[self._inputs.starts].mean())

    def __call__(self, policies: Sequence[Policy]) -> list[Estimate]:
        return [each for i in range(0, len(policies), _PACK) for each in self._pack(policies[i : i + _PACK])]

    def _pack(self, policies: Sequence[Policy]) -> list[Estimate]:
        inputs, data = self._inputs, self._inputs.data
        taken = np.array([self._act(policy, data.obs, data.mask) for policy in policies])
        following = np.array([self._act(policy, data.next_obs, data.next_mask) for policy in policies])
        stages = fit.fitted_values(inputs, taken, following, self._gamma, self._scale, self.updates)
        found = []
        for actions, own in zip(taken, stages.swapaxes(0, 1), strict=True):
            # Weights that add up over the fits vary less than independent ones, by that factor.
            mean, spread = float(own[-1].mean()), float(np.sqrt(own[-1].var(ddof=1) * (1 + 1 / fit.FITS)))
            halfway = own[len(own) * 2 // 5 : len(own) * 3 // 5 + 1].mean()
            found.append(
                Estimate(
                    mean,
                    mean - _STUDENTS_T * spread,
                    mean + _STUDENTS_T * spread,
                    self._neighbours.straying(actions[self._neighbours.rows]),
                    float(abs(mean - halfway) / self._scale.unit),
                )
            )
        return found

    def _act(self, policy: Policy, obs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        own, actions = policy.spaces, []
        for start in range(0, len(obs), _CHUNK):
            some = slice(start, start + _CHUNK)
            mask = masks[some] if own.masks and masks is not None else None
            actions.append(policy.act(obs[some], masks=mask))
        taken = np.concatenate(actions)
        # As the environment would be given them.
        return taken.clip(own.action_low, own.action_high) if own.actions.kind == "continuous" else taken
