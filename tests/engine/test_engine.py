import copy
import json

import numpy as np
import pytest
import torch

from border_hydra.agents.core.base import Batch, Phase, Target
from border_hydra.config.parts import OptimizerConfig
from border_hydra.engine import Engine
from border_hydra.engine.backends import cpu
from border_hydra.errors import InputError
from tests.engine.toy import (
    Toy,
    assert_explores_plainly,
    assert_same_bits,
    assert_trains_plainly,
    bound,
    draw,
    random_batch,
    run,
    toy,
    unequal_toys,
    weights,
)

both_ways = pytest.mark.parametrize("compile", [False, True], ids=["eager", "compiled"])


@both_ways
@pytest.mark.parametrize("members", [slice(1, 2), slice(0, 3)], ids=["alone", "packed"])
def test_trains_as_plain_pytorch_does(members, compile):
    assert_trains_plainly(lambda: unequal_toys()[members], compile)


@pytest.mark.parametrize("compile", [False, True], ids=["eager", "traced"])
def test_phases_with_periods_that_share_no_factor(compile, graphs):
    class Sparse(Toy):
        def phases(self):
            critic, actor = super().phases()
            return [Phase("critic", critic.loss, critic.groups, every=3), actor]

    assert_trains_plainly(lambda: [toy(cls=Sparse)], compile and "inductor", updates=range(1, 10))
    assert len(graphs) == (3 if compile else 0)  # each phase alone, and both


def test_soft_update_arithmetic():
    agents = [toy(tau=0.25), toy(tau=1.0)]
    engine = bound(agents)
    for agent in agents:
        for name, param in agent.named_parameters():
            param.data.fill_(2.0 if "target" in name else 10.0)

    def targets():
        return [[a.critic_target.weight.unique().item(), a.actor_target.bias.unique().item()] for a in agents]

    engine.soft_update(1, 1)
    assert targets() == [[4.0, 2.0], [10.0, 2.0]]
    engine.soft_update(2, 2)
    assert targets() == [[5.5, 4.0], [10.0, 10.0]]


def test_steps_the_state_of_the_optimizers_it_was_given():
    agent = toy()
    engine = Engine([agent], "cpu", False)
    critic, actor = agent.configure_optimizers()
    engine.bind([[critic, actor]])
    run(engine, [1, 2, 3])
    assert (critic.param_groups[0]["step"], actor.param_groups[0]["step"]) == (3, 1)
    state = actor.state[agent.actor.weight]  # after one step, m = 0.1·g and v = 0.001·g²
    assert state["exp_avg"].abs().min() > 0
    torch.testing.assert_close(state["exp_avg"] ** 2, 10 * state["exp_avg_sq"], rtol=1e-4, atol=0)

    critic.param_groups[0]["lr"] = 0.0
    before = agent.critic.weight.clone()
    run(engine, [4])
    assert torch.equal(agent.critic.weight, before)


@both_ways
def test_a_member_does_not_depend_on_its_neighbours(compile):
    first = run(bound(unequal_toys(), compile), range(1, 6))
    changed = unequal_toys()
    changed[1] = toy(9, optimizer=OptimizerConfig(lr=0.5))  # nor does anyone clip now
    run(bound(changed, compile), range(1, 6), seeds=[0, 9, 2])
    assert_same_bits(first.agents[0], changed[0])
    assert_same_bits(first.agents[2], changed[2])


@both_ways
def test_a_diverged_member_is_named_and_leaves_the_others_alone(compile):
    def poison(update, batches):
        if update == 3:
            batches[1]["reward"][0] = np.inf

    healthy = run(bound(unequal_toys(), compile), range(1, 7))
    poisoned = run(bound(unequal_toys(), compile), range(1, 7), edit=poison)
    assert (healthy.diverged(), poisoned.diverged()) == ({}, {1: ("critic", 3)})
    assert_same_bits(healthy.agents[0], poisoned.agents[0])
    assert_same_bits(healthy.agents[2], poisoned.agents[2])

    resumed = bound(unequal_toys())
    resumed.load_state_dict(1, poisoned.state_dict(1))
    assert resumed.diverged() == {1: ("critic", 3)}


@both_ways
@pytest.mark.parametrize("size", [1, 3])
def test_resumes_bit_for_bit(size, compile):
    whole = run(bound(unequal_toys()[:size], compile), range(1, 4))
    states, metrics = copy.deepcopy([whole.state_dict(m) for m in range(size)]), whole.metrics()
    run(whole, range(4, 9))

    resumed = bound(unequal_toys()[:size], compile)
    for member, state in enumerate(states):
        assert json.dumps(state, default=np.ndarray.tolist)
        resumed.load_state_dict(member, state)
    assert resumed.metrics() == metrics
    run(resumed, range(4, 9))
    for first, second in zip(whole.agents, resumed.agents, strict=True):
        assert_same_bits(first, second)


@both_ways
@pytest.mark.parametrize("size", [1, 3])
def test_each_member_acts_with_its_own_current_weights_and_noise(size, compile):
    engine = bound(unequal_toys()[:size], compile)
    for n_obs, update in ((4, 1), (4, 2), (1, 3)):
        run(engine, [update])
        obs = np.random.default_rng(0).standard_normal((size, n_obs, 3), dtype=np.float32)
        explored = engine.explore(obs, {}, [np.random.default_rng(m) for m in range(size)], 2 * update)
        for member, agent in enumerate(engine.agents):
            action = agent.act(torch.tensor(obs[member])).detach().numpy()
            jitter = np.random.default_rng(member).random((n_obs, 2), dtype=np.float32)
            np.testing.assert_allclose(explored["action"][member], action + jitter / (2 * update), atol=1e-6)


def test_losses_take_any_batch_size_and_change_nothing():
    engine, plain = bound(unequal_toys()), unequal_toys()[1]
    batch = random_batch(plain, np.random.default_rng(0), size=11)
    losses = engine.losses(1, batch, np.random.default_rng(1))
    tensors = Batch(**{name: torch.tensor(values) for name, values in batch.items()})
    noise = draw(plain.update_noise(), np.random.default_rng(1), 11)
    assert losses["loss_critic"] == pytest.approx(plain.critic_loss(tensors, noise).value.item())
    assert losses["loss_actor"] == pytest.approx(plain.actor_loss(tensors, noise).value.item())
    assert_same_bits(engine.agents[1], plain)


def test_a_frozen_parameter_stays():
    agent = toy()
    agent.encoder.weight.requires_grad_(False)
    before = weights(agent)
    run(bound([agent]), [1, 2])
    assert torch.equal(agent.encoder.weight, before["encoder.weight"])
    assert not torch.equal(agent.encoder.bias, before["encoder.bias"])


def test_a_checkpoint_of_another_shape_is_refused_whole():
    state = run(bound([toy(1)]), [1]).state_dict(0)
    state["tensors"]["weights.critic.bias"] = np.zeros(2, np.float32)
    engine = bound([toy()])
    with pytest.raises(InputError, match=r"critic\.bias has shape \(2,\) there and \(1,\) here"):
        engine.load_state_dict(0, state)
    assert_same_bits(engine.agents[0], toy())


def test_too_few_optimizers_are_refused():
    agent = toy()
    with pytest.raises(InputError, match=r"returned \[SGD\].* 2 groups"):
        Engine([agent], "cpu", False).bind([[torch.optim.SGD(agent.parameters())]])


def closed_over(agent, value):
    agent.bonus = lambda: value


def aliased(agent, value):
    agent.alias = agent.scalar("registered", value)
    agent.bonus = lambda: agent.alias


def listed(agent, value):
    agent.hidden = [torch.tensor(value)]
    agent.bonus = lambda: agent.hidden[0]


def branched(agent, value):
    agent.bonus = lambda: agent.gamma if value > 0.5 else -agent.gamma


def made_anew(agent, value):
    agent.bonus = lambda: torch.tensor(np.float32(value))


class Shifted(Toy):
    def critic_loss(self, batch, noise):
        return super().critic_loss(batch._replace(reward=batch.reward + self.bonus()), noise)

    def explore(self, obs, noise, env_steps):
        return super().explore(obs, noise, env_steps) + self.bonus()


@pytest.mark.parametrize("keep", [closed_over, aliased, listed, branched, made_anew])
@pytest.mark.parametrize("values", [(0.1, 0.1, 0.9), (0.3, 0.3, 0.3)], ids=["unequal", "equal"])
def test_each_member_trains_with_its_own_value_wherever_it_is_kept(keep, values, caplog):
    def agents():
        members = [toy(seed, cls=Shifted, gamma=0.5 + seed / 10) for seed in range(3)]
        for agent, value in zip(members, values, strict=True):
            keep(agent, value)
        return members

    assert_explores_plainly(assert_trains_plainly(agents))
    assert ("Running eagerly" in caplog.text) == (len(set(values)) > 1 or keep is aliased)


def test_a_limit_that_the_trial_batch_never_reaches_is_still_the_members_own(caplog):
    agents = [toy(cls=Shifted), toy(cls=Shifted)]
    for agent, limit in zip(agents, (100.0, 200.0), strict=True):
        agent.bonus = lambda agent=agent, limit=limit: agent.gamma.clamp(max=limit)
    bound(agents)
    assert "100.0 and 200.0" in caplog.text


@pytest.mark.parametrize("members", [2, 3], ids=["apart", "stacked"])
def test_a_retired_member_stays_and_the_others_go_on(members, monkeypatch):
    monkeypatch.setattr(cpu, "FEWEST_STACKED_EAGERLY", 3)
    whole, engine = run(bound(unequal_toys()[:members]), range(1, 7)), bound(unequal_toys()[:members])
    before = run(engine, [1, 2]).agents[1].critic.weight.clone()
    engine.retire(1)
    run(engine, range(3, 7))
    assert torch.equal(engine.agents[1].critic.weight, before)
    assert_same_bits(engine.agents[0], whole.agents[0])


def test_members_of_unequal_shape_are_refused():
    wide = toy()
    wide.encoder = torch.nn.Linear(4, 5)
    with pytest.raises(InputError, match="different shapes"):
        Engine([toy(), wide], "cpu", False)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (lambda a: Target([a.actor.bias], [a.actor_target.bias], torch.tensor(0.1)), "self.scalar"),
        (lambda a: Target([a.actor.bias], [a.actor_target.weight], a.tau), "differ in number or shape"),
    ],
)
def test_a_malformed_target_is_refused(target, message):
    agent = toy()
    agent.targets = lambda: [target(agent)]
    with pytest.raises(InputError, match=message):
        Engine([agent], "cpu", False)


@pytest.mark.parametrize("size", [1, 2])
def test_another_optimizer_steps_as_in_a_plain_loop_with_its_schedule_and_clipping(size, monkeypatch):
    own = {"_target_": "torch.optim.RMSprop", "kwargs": {"momentum": 0.5, "eps": 1e-3}}
    configs = [
        OptimizerConfig(lr=0.01, max_grad_norm=0.2, **own),
        OptimizerConfig(schedule="linear", schedule_opts=4, **own),
    ]
    monkeypatch.setattr(
        "tests.engine.toy.torch_optimizer",
        lambda group: torch.optim.RMSprop(group.parameters, group.optimizer.lr, **own["kwargs"]),
    )
    assert_trains_plainly(lambda: [toy(seed, optimizer=configs[seed]) for seed in range(size)])
