"""PPO's rate that adapts to the KL, against PyTorch's distributions and RSL-RL's rule with torch.optim."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict
from torch import distributions
from torch.testing import assert_close

from border_hydra.agents.core.adaptive_rate import AdaptiveRate
from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.config.unused_keys import cautions
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.agents.helpers import CONTINUOUS, make_agent, shaken
from tests.agents.test_ppo import PARTS, flat, random_rollout
from tests.engine.toy import bound
from tests.training.tiny import PPO, interrupted_and_resumed, rows, train

MIXED = Spaces(PARTS.observation, Dict(a=CONTINUOUS.action, b=PARTS.action))
SLOW = pytest.mark.slow


def policies(agent, obs):
    """Each independent part of the policy, as one of PyTorch's distributions."""
    out, kind = agent.net.actor(obs), agent.spaces.actions.kind
    logits = [] if kind == "continuous" else out[:, :9].split([3, 2, 4], dim=1)
    parts = [distributions.Categorical(logits=each) for each in logits]
    if kind != "multi_discrete":
        std = getattr(agent.net.pi, "amounts", agent.net.pi).log_std.exp()
        parts.append(distributions.Independent(distributions.Normal(out[:, -2:], std), 1))
    return parts


def exact_kl(old, new, obs):
    return sum(map(distributions.kl_divergence, policies(old, obs), policies(new, obs))).mean().item()


@pytest.mark.parametrize("spaces", [CONTINUOUS, PARTS, MIXED], ids=["continuous", "parts", "mixed"])
def test_the_kl_is_exact(spaces):
    agent = make_agent({"kind": "ppo", "desired_kl": 0.01}, spaces)
    old, batch = copy.deepcopy(agent), flat(random_rollout(agent, 8, 2, seed=0))
    found = shaken(agent).loss(batch, {}).metrics["kl"].item()
    assert found == pytest.approx(exact_kl(old, agent, batch.obs), rel=1e-4) and found > 0.01


@pytest.mark.parametrize(
    ("compile", "members", "target"),
    [
        (False, 1, None),
        (False, 1, "torch.optim.AdamW"),
        (False, 2, None),
        pytest.param("native", 2, None, marks=SLOW),
    ],
    ids=["eager", "torch-optimizer", "stacked", "compiled"],
)
def test_each_step_has_the_rate_that_the_rule_gives(compile, members, target, stacking, one_thread):
    settings = {"eps": 1e-3, "weight_decay": 0.5}
    optimizer = {"_target_": target, "kwargs": settings} if target else settings
    desired, updates = (0.002, 0.0003)[:members], 14
    config = {"kind": "ppo", "batch_size": 32, "n_updates_per_opt": updates, "min_lr": 8e-4}
    agents = [
        make_agent(config | {"desired_kl": kl}, CONTINUOUS, seed, optimizer=optimizer | {"lr": 4e-3})
        for seed, kl in enumerate(desired)
    ]
    plain, batches = copy.deepcopy(agents), [flat(random_rollout(each, 16, 2, seed=0)) for each in agents]
    engine = bound(agents, compile)
    for own, batch in zip(engine.batches, batches, strict=True):
        for name, array in own.items():
            array[...] = getattr(batch, name)
    for update in range(1, updates + 1):
        engine.update(update, [None] * members)

    rates = []
    for agent, own, batch, kl_wanted in zip(agents, plain, batches, desired, strict=True):
        old, rate, adam = copy.deepcopy(own), 4e-3, torch.optim.AdamW(own.parameters(), **settings)
        for _ in range(updates):
            kl = exact_kl(old, own, batch.obs)
            if kl > 2 * kl_wanted:
                rate = max(8e-4, rate / 1.5)
            elif 0 < kl < kl_wanted / 2:
                rate = min(1e-2, rate * 1.5)
            rates.append(rate)
            adam.param_groups[0]["lr"] = rate
            adam.zero_grad()
            own.loss(batch, {}).value.backward()
            adam.step()
        assert 4e-3 * agent.rate.scale.item() == pytest.approx(rate, rel=1e-5)
        assert_close(list(agent.parameters()), list(own.parameters()), rtol=1e-3, atol=1e-5)
    assert min(rates) == 8e-4 and max(rates) > 4e-3


@pytest.mark.parametrize(("desired", "rate"), [(1e-12, 1e-3 / 1.5**5), (100, 1e-3 * 1.5**5)])
def test_the_recorded_rate_is_the_one_in_force_and_no_schedule_moves_it(desired, rate, tmp_path):
    given = ("trainer.max_opts=3", "trainer.flush_record_interval=1", "optimizer.schedule=linear")
    train(tmp_path, *PPO, *given, f"agent.desired_kl={desired}", "agent.min_lr=5e-5")
    recorded = [row["lr/ppo"] for row in rows(tmp_path, "lr/ppo")]  # an opt has six updates, and five adapt
    expected = np.clip([1e-3 * (rate / 1e-3) ** opts for opts in (1, 2, 3)], 5e-5, 1e-2)
    np.testing.assert_allclose(recorded, expected, rtol=1e-5)


def test_updates_after_the_kl_limit_leave_the_rate(tmp_path):
    given = ("trainer.max_opts=1", "trainer.flush_record_interval=1")
    train(tmp_path, *PPO, *given, "agent.desired_kl=1e-12", "agent.target_kl=1e-12")
    assert rows(tmp_path, "lr/ppo")[-1]["lr/ppo"] >= 1e-3 / 1.501


@pytest.mark.parametrize(
    "way", [(), pytest.param(("compile=true", "n_seeds=2"), marks=SLOW)], ids=["eager", "compiled-packed"]
)
def test_it_resumes_exactly(way, tmp_path):
    given = (*PPO, *way, "trainer.max_opts=3", "trainer.eval_interval=2", "agent.desired_kl=1e-4")
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 9)], *given)
    assert cut == whole


def test_what_cannot_go_with_it_is_named():
    given = ["agent=ppo", "agent.desired_kl=0.01"]
    with pytest.raises(InputError, match=r"optimizer.lr=0.1, which must lie between agent.min_lr"):
        resolve(compose([*given, "optimizer.lr=0.1"]))
    resolve(compose([*given, "optimizer.lr=0.1", "agent.max_lr=0.1"]))
    with pytest.raises(InputError, match=r"callbacks.rate would log the starting rate"):
        resolve(compose([*given, "+callbacks.rate._target_=pytorch_lightning.callbacks.LearningRateMonitor"]))
    raw = compose([*given, "optimizer.schedule=cosine"])
    (caution,) = cautions(raw, resolve(raw), ["optimizer.schedule"])
    assert caution.text == "optimizer.schedule=cosine has no effect: agent.desired_kl sets the rate."


def test_a_scale_from_another_rate_is_within_the_bounds_from_an_opts_first_step():
    """A population's copy takes its parent's scale, and may draw a rate a thousand times as high."""
    rate = AdaptiveRate(0.01, lr=1e-2, min_lr=1e-5, max_lr=1e-2)
    rate.scale.fill_(1000)
    assert rate.next_scale(torch.tensor(0.0), adapts=torch.tensor(False)) == 1
