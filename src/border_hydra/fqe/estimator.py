"""Estimating policies' returns from data that they never trained on, or saying why the data cannot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from border_hydra.agents.core.policy import Policy
from border_hydra.config.score import ESTIMATE
from border_hydra.datasets.observations import Observations
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.fqe import fit
from border_hydra.fqe.doubly_robust import Corrected, corrected, has_propensities
from border_hydra.fqe.inputs import FOLDS, Inputs, Pairs
from border_hydra.fqe.straying import Neighbours

MOST_STRAYING = 0.2
FEWEST_EPISODES = 10
FEWEST_ROWS = 20  # that tell of a policy, counted by their weights
_CHUNK = 4096
_PACK = 32  # policies fitted at once; each keeps two actions for every row in memory
_METRICS = {
    "estimate": ESTIMATE,
    "ci_low": f"{ESTIMATE}_low",
    "ci_high": f"{ESTIMATE}_high",
    **{
        name: f"eval/{name}"
        for name in ("difference", "difference_low", "difference_high", "straying", "drift")
    },
}


@dataclass(frozen=True)
class Estimate:
    """A policy's discounted return and its difference from the logged policy's, with their 95% intervals."""

    estimate: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    straying: float | None = None  # the share of the data's states in which its action is unlike the data's
    drift: float | None = (
        None  # how far it moved in the fit's second half, in deviations of the data's returns
    )
    why_none: str | None = None

    def metrics(self) -> dict[str, float]:
        return {key: value for name, key in _METRICS.items() if (value := getattr(self, name)) is not None}


def check_estimable(spaces: Spaces, remembers: bool) -> None:
    """Refuse a policy that fitted Q evaluation cannot handle: one with memory, pictures or mixed actions."""
    if spaces.actions.kind == "mixed":
        raise InputError(
            f"An estimate needs choices alone or amounts alone, but the actions are {spaces.action}."
        )
    if spaces.pixels or remembers:
        what = "has a memory or a chunk of actions" if remembers else "takes pictures"
        raise InputError(
            f"An estimate needs a policy that acts on one vector of numbers, and this one {what}."
        )


class Estimator:
    """Estimates the returns of the policies that it is called with, all on the same data."""

    def __init__(
        self,
        data: Transitions,
        spaces: Spaces,
        gamma: float,
        updates: int | None = None,
        endless: bool = False,
    ) -> None:
        """`data` must have unscaled rewards, and observations that are encoded by `spaces`."""
        if gamma == 1 and not data.terminated.any():
            raise InputError("No episode of the data terminates, so a return needs a discount below 1.")
        self._inputs, self._gamma = Inputs(data, spaces, endless), gamma
        self.episodes = self._inputs.episodes
        if self.episodes < FEWEST_EPISODES:
            raise InputError(
                f"An estimate needs {FEWEST_EPISODES} or more episodes that the policy never trained on, and "
                f"there are {self.episodes}. Train with a larger dataset.holdout, or log more."
            )
        self._scale, self._neighbours = fit.Scale.of(data, gamma), Neighbours(self._inputs)
        self.updates = updates or fit.default_updates(self._inputs, gamma)
        self._logged: list[Corrected] = []  # halfway and at the end, once it is fitted

    @property
    def logged(self) -> Estimate:
        """The logged policy's return, measured as the others' are."""
        if not self._logged:
            self._fit([])
        value, margin = self._interval(self._logged)
        return Estimate(value, value - margin, value + margin)

    def __call__(self, policies: Sequence[Policy]) -> list[Estimate]:
        return [each for i in range(0, len(policies), _PACK) for each in self._pack(policies[i : i + _PACK])]

    def _pack(self, policies: Sequence[Policy]) -> list[Estimate]:
        inputs, data = self._inputs, self._inputs.data
        found: dict[int, Estimate] = {}
        fitted: dict[int, tuple[Pairs, float]] = {}
        for number, policy in enumerate(policies):
            own = _actions(policy, data.obs, data.mask)
            pairs = inputs.pairs(own, _actions(policy, data.next_obs, data.next_mask))
            straying = self._neighbours.straying(own[self._neighbours.rows])
            if why := self._why_unsupported(pairs, straying):
                found[number] = Estimate(straying=straying, why_none=why)
            else:
                fitted[number] = pairs, straying
        stages = self._fit([pairs for pairs, _ in fitted.values()]) if fitted else []
        for (number, (_, straying)), own_stages in zip(fitted.items(), stages, strict=True):
            found[number] = self._estimate(own_stages, straying)
        return [found[number] for number in range(len(policies))]

    def _why_unsupported(self, pairs: Pairs, straying: float) -> str | None:
        inputs = self._inputs
        if has_propensities(inputs) and inputs.data.propensity is not None:
            weights = np.zeros(len(inputs.data))
            weights[pairs.rows] = 1 / inputs.data.propensity[pairs.rows]
            if len(pairs.rows) >= FEWEST_ROWS and abs(weights.mean() - 1) > max(
                0.1, 4 * weights.std() / len(weights) ** 0.5
            ):
                return (
                    f"the importance weights average {weights.mean():.2f} and not 1. The policy takes "
                    "actions that the log never tries, or the propensities are not those of the logged "
                    "actions."
                )
        elif straying > MOST_STRAYING:
            return (
                f"in {straying:.0%} of the data's states, the policy takes an action that the data does not."
            )
        if len(pairs.rows) < FEWEST_ROWS or len(np.unique(inputs.fold[pairs.rows])) < FOLDS:
            return f"only {len(pairs.rows)} of the held-out rows take the policy's action."
        return None

    def _fit(self, policies: list[Pairs]) -> list[list[Corrected]]:
        """Return each policy's corrected value, halfway through its fit and at the end."""
        inputs, gamma, unit = self._inputs, self._gamma, self._scale.unit
        every = policies if self._logged else [*policies, inputs.pairs(None, None)]
        stages: list[list[Corrected]] = [[] for _ in every]
        for fits in fit.fitting(inputs, every, gamma, self._scale, self.updates):
            for own, pairs, by_fold in zip(stages, every, fits, strict=True):
                own.append(corrected(inputs, pairs, by_fold, gamma, unit))
        self._logged = self._logged or stages.pop()
        return stages

    def _estimate(self, stages: list[Corrected], straying: float) -> Estimate:
        (halfway, final), scale = stages, self._scale
        value, margin = self._interval(stages)
        drift, weights = abs(final.value - halfway.value), np.abs(final.weights)
        if (rows := weights.sum() ** 2 / np.square(weights).sum()) < FEWEST_ROWS:
            return Estimate(
                straying=straying, why_none=f"it would rest on about {rows:.0f} of the held-out rows."
            )
        if (
            not margin <= max(scale.high - scale.low, scale.unit)
            or not scale.low - scale.unit - margin <= value <= scale.high + scale.unit + margin
        ):
            why = (
                "its fit has diverged, or allows any return that the data's rewards do. "
                "A lower discount is easier to estimate."
            )
            return Estimate(straying=straying, why_none=why)
        pairs = zip(stages, self._logged, strict=True)
        gain, reach = self._interval(
            [Corrected(a.value - b.value, a.errors - b.errors, a.weights) for a, b in pairs]
        )
        value, low, high = np.clip([value, value - margin, value + margin], scale.low, scale.high).tolist()
        return Estimate(value, low, high, gain, gain - reach, gain + reach, straying, drift)

    def _interval(self, stages: list[Corrected]) -> tuple[float, float]:
        """Return the value and its interval's half-width, in the rewards' units.

        A value that still moved in the fit's second half is taken to be unsure by that much too.
        """
        halfway, final = stages
        variance = np.square(final.errors).sum() * self.episodes / (self.episodes - 1)
        margin = stdtrit(self.episodes - 1, 0.975) * np.sqrt(variance + (final.value - halfway.value) ** 2)
        return self._scale.unit * final.value, self._scale.unit * float(margin)


def _actions(policy: Policy, obs: Observations | np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Return the policy's actions, as the environment would be given them."""
    own, actions = policy.spaces, []
    for start in range(0, len(obs), _CHUNK):
        some = slice(start, start + _CHUNK)
        mask = masks[some] if own.masks and masks is not None else None
        actions.append(policy.act(obs[some], masks=mask))
    taken = np.concatenate(actions)
    return taken.clip(own.action_low, own.action_high) if own.actions.kind == "continuous" else taken
