"""Whatever a user's hooks and losses do to Python state, compiled, packed and eager runs agree."""

import itertools
import random
import time
from collections import ChainMap, UserDict
from dataclasses import astuple, dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from safetensors.numpy import load_file
from torch import nn

import border_hydra
from border_hydra.agents.dqn import Dqn
from border_hydra.errors import InputError
from tests.training.tiny import DQN, interrupted_and_resumed, outcome, overrides, summary, train

WEIGHT, SETTINGS, CALLS = 0.0, SimpleNamespace(weight=0.0), 0


class Reversed(torch.autograd.Function):
    strength = 1.0

    @staticmethod
    def forward(x):
        return x.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return Reversed.strength * grad

    generate_vmap_rule = True


def closure():
    value = 0.0

    def put(new):
        nonlocal value
        value = new

    return (lambda: value), put


def set_global(agent, value):
    global WEIGHT
    WEIGHT = value


def new_layer(agent, value):
    layer = next(module for module in agent.qnet.modules() if isinstance(module, nn.Linear))
    layer.weight = nn.Parameter(layer.weight.detach() * value)


def new_network(agent, value):
    agent.qnet_tgt = type(agent)(agent.config, agent.spaces).qnet_tgt
    agent.qnet_tgt.load_state_dict({name: t * value for name, t in agent.qnet.state_dict().items()})


def new_storage(agent, value):
    for parameter in agent.qnet.parameters():
        parameter.data = parameter.data * value


# Those that a pack's members have in common come first.
SHARED = {
    "global": set_global,
    "global object": lambda agent, value: setattr(SETTINGS, "weight", value),
    "class attribute": lambda agent, value: setattr(Changing, "inherited", value),
    "backward": lambda agent, value: setattr(Reversed, "strength", value),
}
OWN = {
    "attribute": lambda agent, value: setattr(agent, "plain", value),
    "new attribute": lambda agent, value: setattr(agent, "inherited", value),
    "dictionary": lambda agent, value: agent.table["inner"].update(weight=value),
    "list": lambda agent, value: agent.terms.append(value),
    "mapping": lambda agent, value: agent.mapping.update(weight=value),
    "dataclass": lambda agent, value: setattr(agent.gains, "unnamed", value),
    "array": lambda agent, value: agent.array.fill(value),
    "tensor": lambda agent, value: agent.loose.data.fill_(value),
    "closure": lambda agent, value: agent.put(value),
    "config": lambda agent, value: setattr(agent, "config", replace(agent.config, critic_loss="smooth_l1")),
    "forward hook": lambda agent, value: agent.qnet.register_forward_hook(lambda _, __, out: out * value),
    "gradient hook": lambda agent, value: next(agent.qnet.parameters()).register_hook(lambda g: -g),
    "network": new_network,
}
KEPT_COMPILED = {
    "buffer": lambda agent, value: agent.beta.fill_(value),
    "rebound buffer": lambda agent, value: setattr(agent, "tau", torch.tensor(value)),
    "rebound parameter": new_layer,
    "rebound storage": new_storage,
    "unread attribute": lambda agent, value: setattr(agent, "for_logging", value),
    "equal attribute": lambda agent, value: setattr(agent, "plain", agent.plain + 0.0),
}
CHANGES = SHARED | OWN | KEPT_COMPILED


@dataclass
class Gains:
    unnamed: float = 0.0


class Changing(Dqn):
    """Its loss reads a value of every kind, and its hook makes the changes in `script`."""

    script, inherited = (), 0.0

    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.plain, self.table, self.terms = 0.0, {"inner": {"weight": 0.0}}, [0.0]
        self.array, self.loose = np.zeros(1), torch.zeros(())
        self.get, self.put = closure()
        self.mapping, self.gains = ChainMap(UserDict(weight=0.0)), Gains()
        self.scalar("beta", 0.0)

    def critic_loss(self, batch, noise):
        weight = WEIGHT + SETTINGS.weight + self.inherited + self.plain + self.table["inner"]["weight"]
        weight = weight + sum(self.terms) + float(self.array[0]) + self.get() + self.loose + self.beta
        weight = weight + self.mapping["weight"] + sum(astuple(self.gains))
        loss = super().critic_loss(batch, noise)
        penalty = (weight + 1) * Reversed.apply(self.qnet(batch.obs) - 1).square().mean()
        return replace(loss, value=loss.value + penalty)

    def on_train_batch_start(self, *_):
        for update, kind, value in Changing.script:
            if update == self.global_step:
                CHANGES[kind](self, value)


def weights(run):
    return np.concatenate([array.ravel() for _, array in sorted(load_file(run / "last/qnet.pt").items())])


def trained(folder, agent, *given, script=()):
    global WEIGHT, CALLS
    WEIGHT, CALLS, SETTINGS.weight, Changing.inherited, Reversed.strength = 0.0, 0, 0.0, 0.0, 1.0
    Changing.script = script
    common = (
        "trainer.max_opts=12",
        "evaluation.episodes=0",
        "optimizer.lr=0.03",
        "agent.soft_update_interval=2",
    )
    return train(folder, *DQN, f"agent._target_={__name__}.{agent.__name__}", *common, *given)


@pytest.mark.slow
def test_every_kind_of_change_matters_and_is_followed_when_compiled(tmp_path):
    untouched = weights(trained(tmp_path / "untouched", Changing).run_dir)
    for number, kind in enumerate(CHANGES):
        eager, compiled = (
            trained(tmp_path / f"{number}{way}", Changing, f"compile={way}", script=[(4, kind, 0.3)]).run_dir
            for way in (False, True)
        )
        np.testing.assert_allclose(weights(compiled), weights(eager), atol=2e-5, err_msg=kind)
        assert (abs(weights(eager) - untouched).max() > 2e-4) != (
            "attribute" in kind and kind in KEPT_COMPILED
        ), kind
        assert summary(compiled)["compiled"] == (kind in KEPT_COMPILED), kind


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_random_changes_give_one_result_eager_compiled_and_packed_or_are_refused(seed, tmp_path, stacking):
    rng = random.Random(seed)
    kinds = rng.sample(sorted(KEPT_COMPILED), 2) + rng.sample(sorted(OWN | SHARED), seed % 3 + 1)
    script = [(rng.randrange(10), kind, rng.uniform(0.2, 0.9)) for kind in kinds]
    alone = [
        weights(trained(tmp_path / f"{s}", Changing, f"seed={s}", script=script).run_dir) for s in (0, 1)
    ]
    compiled = trained(tmp_path / "compiled", Changing, "compile=true", script=script)
    np.testing.assert_allclose(weights(compiled.run_dir), alone[0], atol=2e-5)
    for way in (False, True):
        pack = trained(tmp_path / f"pack{way}", Changing, "n_seeds=2", f"compile={way}", script=script)
        if SHARED.keys().isdisjoint(kinds) or pack.status != "failed":
            np.testing.assert_allclose([weights(each.run_dir) for each in pack.members], alone, atol=2e-5)
        else:
            assert "all members of a pack would share" in pack.error


class SetsGlobal(pl.Callback):
    def on_opt_end(self, trainer, agent):
        set_global(agent, trainer.global_step / 10)


class EndsBatches(Changing):
    def on_train_batch_end(self, *tick):
        super().on_train_batch_end(*tick)


def test_a_callback_may_change_what_a_pack_shares(tmp_path, stacking):
    given = f"callbacks.set._target_={__name__}.SetsGlobal"
    pack, alone = (
        trained(tmp_path / "a", EndsBatches, given, "n_seeds=2"),
        trained(tmp_path / "b", EndsBatches, given, "seed=1"),
    )
    np.testing.assert_allclose(weights(pack.members[1].run_dir), weights(alone.run_dir), atol=2e-5)


def count_in_global(agent):
    global CALLS
    CALLS += 1
    return CALLS


def count_in_attribute(agent):
    agent.calls += 1
    return agent.calls


def count_in_rebound_buffer(agent):
    agent.total = agent.total + 1
    return agent.total


COUNTERS = {
    "global": count_in_global,
    "attribute": count_in_attribute,
    "rebound buffer": count_in_rebound_buffer,
    "list": lambda agent: agent.seen.append(0) or len(agent.seen),
    "iterator": lambda agent: next(agent.counter),
    "generator": lambda agent: agent.rng.random(),
    "global generator": lambda agent: np.random.rand(),
    "trainer": lambda agent: agent.global_step,
    "name made up": lambda agent: getattr(agent, "global" + "_step"[: agent.calls + 5]),
    "clock": lambda agent: time.time() > 0,
}


class Counting(Dqn):
    count = None

    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.calls, self.seen, self.counter, self.rng = 0, [], itertools.count(), np.random.default_rng(0)
        self.register_buffer("total", torch.zeros(()))

    def critic_loss(self, batch, noise):
        loss = super().critic_loss(batch, noise)
        return replace(loss, value=loss.value + self.count() * (self.qnet(batch.obs) - 1).square().mean())


@pytest.mark.parametrize("kind", COUNTERS)
def test_a_loss_that_keeps_state_runs_eagerly_and_its_trial_leaves_no_trace(
    kind, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(Counting, "count", COUNTERS[kind])
    runs = []
    for way in (False, True):
        np.random.seed(0)
        runs.append(trained(tmp_path / str(way), Counting, f"compile={way}").run_dir)
    assert weights(runs[0]).tobytes() == weights(runs[1]).tobytes()
    assert "Running eagerly, as the agent" in caplog.text


def test_a_pack_whose_losses_share_a_counter_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Counting, "count", count_in_global)
    with pytest.raises(InputError, match="changes CALLS"):
        trained(tmp_path, Counting, "n_seeds=2")


def test_a_rebound_parameter_goes_on_learning(tmp_path):
    """Rebinding it to its own values changes nothing."""
    runs = [
        trained(tmp_path / kind, Changing, script=[(3, kind, 1.0)]).run_dir
        for kind in ("rebound parameter", "rebound storage", "unread attribute")
    ]
    assert weights(runs[0]).tobytes() == weights(runs[1]).tobytes() == weights(runs[2]).tobytes()


class RebindsOnSaving(pl.Callback):
    def on_save_checkpoint(self, trainer, agent, checkpoint):
        new_storage(agent, 1.0)


class OldStyleSgd(torch.optim.SGD):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data = parameter.data.add(parameter.grad, alpha=-self.param_groups[0]["lr"])


SAVING = "+callbacks.save={_target_:pytorch_lightning.callbacks.ModelCheckpoint,every_n_train_steps:5}"


@pytest.mark.parametrize(
    ("plain", "rebinding"),
    [
        ((SAVING,), (SAVING, f"+callbacks.rebind._target_={__name__}.RebindsOnSaving")),
        (("optimizer._target_=torch.optim.SGD",), (f"optimizer._target_={__name__}.OldStyleSgd",)),
    ],
    ids=["checkpoint", "optimizer"],
)
def test_so_does_one_that_is_rebound_outside_the_batchs_hooks(plain, rebinding, tmp_path):
    for name, given in (("plain", plain), ("rebinding", rebinding)):
        train(tmp_path / name, *DQN, "agent.soft_update_interval=1", *given)
    assert outcome(tmp_path / "plain")["last"] == outcome(tmp_path / "rebinding")["last"]


def test_a_parameter_of_another_shape_stops_the_run(tmp_path, monkeypatch):
    def widen(agent, value):
        next(agent.qnet.parameters()).data = torch.zeros(3)

    monkeypatch.setitem(CHANGES, "widen", widen)
    assert "given another shape" in trained(tmp_path, Changing, script=[(3, "widen", 1.0)]).error


class Pushed(Dqn):
    """It takes action 1 once its hook has raised both a buffer and a plain number."""

    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.scalar("push", 0.0)
        self.updates = 0

    def act(self, obs, mask=None):
        return torch.zeros(len(obs), dtype=torch.int64) + (self.push * self.updates > 15)

    def on_train_batch_start(self, *_):
        self.updates += 1
        self.push.fill_(self.updates / 40)


def test_scalars_that_a_hook_has_changed_are_in_the_checkpoint_and_the_policy(tmp_path):
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 9)], *DQN, f"agent._target_={__name__}.Pushed")
    assert cut == whole
    policy = border_hydra.load_policy(tmp_path / "cut", "last", trust=True)
    assert (policy(np.zeros(4)), policy.agent.updates, policy.agent.push) == (1, 40, 1)


class Keeping(Dqn):
    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.root, self._private, self.vector, self.array = np.sqrt(1.0), 1, torch.ones(2), np.ones(1)
        self.word, self.table = "a", {1: (1.0, "a")}

    def on_train_start(self):
        self.root, self._private, self.vector, self.array = np.sqrt(4.0), 2, torch.zeros(3), np.zeros(2)
        self.word, self.table[1] = "b", (2.0, "b")
        self.huber = nn.HuberLoss(delta=2.0)


def test_so_is_any_plain_data_on_the_agent(tmp_path):
    train(tmp_path, *DQN, f"agent._target_={__name__}.Keeping")
    agent = border_hydra.load_policy(tmp_path, "last", trust=True).agent
    assert (agent.root, agent._private, agent.word, agent.table) == (2, 2, "b", {1: (2.0, "b")})
    assert (agent.vector.tolist(), agent.array.tolist()) == ([0, 0, 0], [0, 0])
    assert isinstance(agent.array, np.ndarray)


class FirstDiverges(Dqn):
    losses = 0

    def on_train_batch_start(self, *_):
        if self.global_step == 3 and self is self.loop.members[0].agent:
            next(self.qnet.parameters()).data.fill_(torch.nan)

    def critic_loss(self, batch, noise):
        self.losses += 1
        return super().critic_loss(batch, noise)


def test_a_member_that_has_failed_costs_its_pack_no_more_updates(tmp_path):
    given = overrides(
        *DQN, f"agent._target_={__name__}.FirstDiverges", "n_seeds=2", f"hydra.run.dir={tmp_path}"
    )
    with border_hydra.build(given) as run:
        run.fit()
        assert [member.agent.losses for member in run.module.loop.members] == [4, 40]
    assert run.result.diverged and run.result.score is None
