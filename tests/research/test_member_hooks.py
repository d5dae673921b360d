"""Hooks in a pack: each member has its own callbacks, random numbers and resets."""

import random

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import border_hydra
from border_hydra.agents.dqn import Dqn
from border_hydra.errors import InputError
from tests.training import tiny


def noise():
    return torch.randn(2) + torch.from_numpy(np.random.randn(2)) + random.random()


class Perturb(pl.Callback):
    """Has state, draws from every global generator, and changes weights, a scalar and the rate."""

    def __init__(self):
        self.calls = 0

    def on_train_batch_start(self, trainer, agent, *_):
        self.calls += 1
        if self.calls % 4 == 0:
            list(agent.qnet.parameters())[-1].data += noise()
            agent.gamma *= 0.9
            trainer.optimizers[0].param_groups[0]["lr"] *= 2
        if self.calls == 21:
            agent.reinitialize("qnet.mlp.ln0", keep=0.5)

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


class Perturbed(Dqn):
    def on_train_batch_end(self, *args):
        list(self.qnet.parameters())[-1].data += noise()
        super().on_train_batch_end(*args)
        list(self.qnet.parameters())[-1].data += noise()


class PerturbedByEpisodes(Dqn):
    def on_episode_end(self, episode):
        list(self.qnet.parameters())[-1].data += noise()
        self.log("seen", episode["return"])


class Nested:
    """Halves the discount at the start of training, and again through the same hook at the first epoch's."""

    def on_train_start(self, *args):
        agent = args[-1] if args else self
        agent.gamma /= 2

    def on_train_epoch_start(self, *args):
        if (args[-1] if args else self).loop.opt_steps == 0:
            self.on_train_start(*args)


class NestedCallback(Nested, pl.Callback):
    pass


class NestedAgent(Nested, Dqn):
    def on_train_epoch_start(self):
        super().on_train_epoch_start()
        self.tau.fill_(0.25)


class CallsTheAgent(pl.Callback):
    def on_train_start(self, trainer, agent):
        agent.on_train_start()


def halve_all(agent):
    for member in agent.loop.live:
        member.agent.gamma /= 2


class ForThePack(pl.Callback):
    def on_train_start(self, trainer, agent):
        halve_all(agent)


class StopIfPositive(pl.Callback):
    def on_opt_end(self, trainer, agent):
        trainer.should_stop |= agent.loop.opt_steps == 5 and agent.qnet.mlp.ln0.bias[0].item() > 0


def q_values(run):
    return border_hydra.load_policy(run, "last", trust=True).q_values(np.zeros(4, "float32"))


def callback(name):
    return f"callbacks.own._target_={__name__}.{name}"


def agent(name):
    return f"agent._target_={__name__}.{name}"


@pytest.mark.parametrize("hook", [callback("Perturb"), agent("Perturbed"), agent("PerturbedByEpisodes")])
def test_each_member_learns_as_it_would_alone_and_resumes_exactly(tmp_path, hook):
    cut, whole = tiny.interrupted_and_resumed(tmp_path, [("update", 10)], *tiny.DQN, hook, "n_seeds=2")
    assert cut == whole
    tiny.train(tmp_path / "alone", *tiny.DQN, hook, "seed=1")
    assert q_values(tmp_path / "whole/seed-1") == pytest.approx(q_values(tmp_path / "alone"), abs=1e-3)


def test_what_is_logged_at_an_episodes_end_is_in_its_own_members_records(tmp_path):
    """The members' last episodes end one update apart, which is not a name that is logged at every update."""
    tiny.train(tmp_path, *tiny.DQN, agent("PerturbedByEpisodes"), "n_seeds=2", "env.max_episode_steps=500")
    first, second = (
        [
            [row[key] for row in tiny.rows(tmp_path / f"seed-{seed}", key)]
            for key in ("seen", "episode/return")
        ]
        for seed in (0, 1)
    )
    assert first[0] == first[1] != second[1] == second[0]


@pytest.mark.slow
def test_a_compiled_pack_is_reset_as_an_eager_run_is(tmp_path):
    tiny.train(tmp_path / "pack", *tiny.DQN, callback("Perturb"), "n_seeds=2", "compile=true")
    tiny.train(tmp_path / "alone", *tiny.DQN, callback("Perturb"), "seed=1")
    assert tiny.summary(tmp_path / "pack/seed-1")["compiled"]
    assert q_values(tmp_path / "pack/seed-1") == pytest.approx(q_values(tmp_path / "alone"), abs=1e-3)


def test_a_callback_that_goes_through_the_members_is_called_once(tmp_path):
    tiny.train(tmp_path, *tiny.DQN, "agent.discount_factor=0.8", callback("ForThePack"), "n_seeds=2")
    agents = [border_hydra.load_policy(tmp_path / f"seed-{seed}", "last").agent for seed in (0, 1)]
    assert [agent.gamma.item() for agent in agents] == pytest.approx([0.4, 0.4])


@pytest.mark.parametrize(("hook", "tau"), [(callback("NestedCallback"), 0.5), (agent("NestedAgent"), 0.25)])
def test_a_hook_that_calls_another_reaches_its_own_member_alone(tmp_path, hook, tau):
    tiny.train(tmp_path, *tiny.DQN, "agent.discount_factor=0.8", "agent.tau=0.5", hook, "n_seeds=2")
    for seed in (0, 1):
        trained = border_hydra.load_policy(tmp_path / f"seed-{seed}", "last", trust=True).agent
        assert [trained.gamma.item(), trained.tau.item()] == pytest.approx([0.2, tau])


def test_so_does_a_callback_that_calls_a_hook_of_its_agent(tmp_path):
    hooks = callback("CallsTheAgent"), agent("NestedAgent")
    tiny.train(tmp_path, *tiny.DQN, "agent.discount_factor=0.8", *hooks, "n_seeds=2")
    agents = [
        border_hydra.load_policy(tmp_path / f"seed-{seed}", "last", trust=True).agent for seed in (0, 1)
    ]
    assert [agent.gamma.item() for agent in agents] == pytest.approx([0.1, 0.1])


def test_a_callback_stops_the_members_that_it_would_stop_alone(tmp_path):
    tiny.train(tmp_path / "pack", *tiny.DQN, callback("StopIfPositive"), "n_seeds=4")
    for seed in range(4):
        tiny.train(tmp_path / str(seed), *tiny.DQN, callback("StopIfPositive"), f"seed={seed}")
    alone = [tiny.summary(tmp_path / str(seed))["opt_steps"] for seed in range(4)]
    assert [tiny.summary(tmp_path / f"pack/seed-{seed}")["opt_steps"] for seed in range(4)] == alone
    assert set(alone) == {5, 40}


def test_a_run_leaves_the_programs_generators_and_callbacks_as_they_were(tmp_path):
    own = Perturb()
    with border_hydra.build(tiny.overrides(*tiny.DQN, f"hydra.run.dir={tmp_path}", "n_seeds=2")) as run:
        trainer, before = run.trainer(own), (torch.get_rng_state(), np.random.get_state()[1].copy())
        trainer.fit(run.module, run.loader)
    assert torch.equal(torch.get_rng_state(), before[0]) and (np.random.get_state()[1] == before[1]).all()
    assert vars(own).keys() <= {"calls", "log", "log_dict"} and own.calls == 40


@pytest.fixture
def trained(tmp_path):
    with border_hydra.build(tiny.overrides(*tiny.SAC, f"hydra.run.dir={tmp_path}")) as run:
        run.fit()
        yield run.module


def tensors(module):
    return torch.cat([each.detach().flatten() for each in module.parameters()])


def test_a_reset_renews_a_part_with_its_targets_and_moments_and_nothing_else(trained):
    actor, critic = tensors(trained.actor), tensors(trained.critic.online)
    trained.reinitialize("critic")
    assert torch.equal(tensors(trained.actor), actor) and (tensors(trained.critic.online) != critic).all()
    assert torch.equal(tensors(trained.critic.target), tensors(trained.critic.online))
    of_actor, *_, of_critic = trained.trainer.optimizers
    for optimizer, was_reset in ((of_actor, False), (of_critic, True)):
        moments = [moment for state in optimizer.state.values() for moment in state.values()]
        assert any(moment.any() for moment in moments) != was_reset
        assert (optimizer.param_groups[0]["step"] == 0) == was_reset


class ResetLate(pl.Callback):
    rates = None

    def on_train_batch_start(self, trainer, agent, *_):
        if trainer.global_step == 6:
            agent.reinitialize("critic")
        ResetLate.rates.append([optimizer.param_groups[0]["lr"] for optimizer in trainer.optimizers])


def test_new_weights_learn_at_the_full_rate_which_falls_over_the_rest_of_the_budget(tmp_path):
    ResetLate.rates, reset = [], f"+callbacks.reset._target_={__name__}.ResetLate"
    falling = ["optimizer.lr=0.01", "optimizer.schedule=linear", "optimizer.final_lr_scale=0"]
    tiny.train(tmp_path, *tiny.SAC, *falling, "trainer.max_opts=10", reset)
    of_actor, *_, of_critic = 1000 * np.array(ResetLate.rates).T
    assert of_actor == pytest.approx([10, 9, 8, 7, 6, 5, 4, 3, 2, 1])
    assert of_critic == pytest.approx([10, 9, 8, 7, 6, 5, 10, 7.5, 5, 2.5])


def test_shrink_and_perturb_mixes_the_old_weights_with_those_of_a_reset(trained):
    old, scale = tensors(trained), trained.scaling.obs_scale.clone()
    trained.reinitialize(keep=0.8)
    mixed = tensors(trained)
    trained.reinitialize()
    assert torch.allclose(mixed, 0.8 * old + 0.2 * tensors(trained), atol=1e-6)
    assert not torch.allclose(mixed, old) and torch.equal(trained.scaling.obs_scale, scale)
    with pytest.raises(InputError, match=r"trains no part 'critics'. Did you mean critic"):
        trained.reinitialize("critics")
