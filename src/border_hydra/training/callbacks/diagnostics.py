"""Recording what shows why a run fails: gradients, dormant units, saturation and the critic's honesty."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from border_hydra.agents.core import acting
from border_hydra.agents.core.base import Agent
from border_hydra.console import log
from border_hydra.engine.diagnostics import diagnose
from border_hydra.envs.discounting import DiscountedEpisodes
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.member import Member
from border_hydra.training.run import Run


class RecordDiagnostics(RunCallback):
    """Measures each member on its last batch, after the opt in which a `diagnostics_interval` ends."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._interval = self.config.diagnostics_interval
        self._updates_per_opt = run.config.agent.n_updates_per_opt

    def on_opt_end(self, *_: Any) -> None:
        run = self.run
        if self._interval is None or run.clock.updates % self._interval >= self._updates_per_opt:
            return
        for member in run.live:
            inputs = run.engine.last_inputs(member.index)
            if figures := _measured(member.agent, partial(diagnose, inputs=inputs)):
                member.recorder.write(figures)


def predicts_values(member: Member) -> bool:
    """Return whether evaluations compare the agent's values with returns. Memory would need the history."""
    cls = type(member.agent)
    has_critic = cls.q_values is not Agent.q_values or cls.state_values is not Agent.state_values
    return has_critic and not member.spec.state and member.config.trainer.diagnostics_interval is not None


def value_against_return(member: Member, episodes: Sequence[DiscountedEpisodes]) -> dict[str, float]:
    """Return the mean that the critic predicted for these episodes' steps, and the mean that they earned."""
    dataset, gamma = member.config.dataset, member.discount
    first, last, tail, returns = (
        np.concatenate([getattr(each, name) for each in episodes])
        for name in ("first", "last", "tail", "returns")
    )

    def predict(agent: Agent) -> dict[str, float]:
        ahead, beyond = np.split(_values(agent, np.concatenate([first, last])), 2)
        predicted = ahead - tail * beyond  # less what a time limit has cut off
        if dataset.reward_shift and gamma < 1:
            predicted -= dataset.reward_shift * (1 - tail) / (1 - gamma)
        return {
            "diagnostics/predicted_value": float(predicted.mean() / (dataset.reward_scale or 1.0)),
            "diagnostics/discounted_return": float(returns.mean()),
        }

    return _measured(member.agent, predict)


@torch.no_grad()
def _values(agent: Agent, encoded: np.ndarray) -> np.ndarray:
    obs, spaces = torch.as_tensor(encoded, device=agent.device), agent.spaces
    scaled = agent.scaling.obs(obs)
    if (values := agent.state_values(scaled)) is None:
        masks = spaces.allowed(spaces.masks_in(encoded)) if spaces.masks == "observation" else None
        mask = None if masks is None else torch.as_tensor(masks, device=obs.device)
        action = acting.act(agent, agent.data_spec(), obs, {}, mask).action
        continuous = spaces.actions.kind == "continuous"
        values = (
            agent.q_values(scaled, action)
            if continuous
            else agent.q_values(scaled).gather(1, action[:, None])
        )
    return agent.scaling.value(values).flatten().double().cpu().numpy()


def _measured(agent: Agent, measure: Callable[[Agent], dict[str, float]]) -> dict[str, float]:
    """Measure the agent, or a copy if it has the user's code, which may count its calls or draw numbers."""
    if all(type(each).__module__.startswith(("border_hydra.", "torch.")) for each in agent.modules()):
        return measure(agent)
    try:
        with torch.random.fork_rng(devices=[agent.device] if agent.device.type == "cuda" else []):
            clone = copy.deepcopy(agent)
            clone.trainer, clone.loop = agent.trainer, agent.loop
            vars(clone)["log"] = lambda *_, **__: None
            return measure(clone)
    except Exception as error:  # no instrument may end a run
        log.debug(f"{type(agent).__name__} has no diagnostics: {error}")
        return {}
