import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters

from border_hydra.agents import Loss
from border_hydra.config.parts import OptimizerConfig
from border_hydra.errors import InputError
from tests.engine.toy import Toy, assert_same_bits, assert_trains_plainly, bound, run, toy, unequal_toys


class Branching(Toy):
    def critic_loss(self, batch, noise):
        return super().critic_loss(batch if batch.reward.sum() > 0 else batch._replace(reward=0), noise)


@pytest.mark.slow
def test_inductor_compiles_once_for_any_seed_and_rate():
    assert_trains_plainly(lambda: unequal_toys(actor_every=1)[1:2], compile="inductor")
    counters.clear()
    other = OptimizerConfig("adamw", 0.002, eps=1e-3, schedule="linear", schedule_opts=2, max_grad_norm=3.0)
    assert_trains_plainly(lambda: [toy(7, actor_every=1, optimizer=other, tau=0.3)], compile="inductor")
    assert (counters["inductor"]["fxgraph_cache_hit"], counters["inductor"]["fxgraph_cache_miss"]) == (1, 0)


class Reinterpreting(Toy):
    def actor_loss(self, batch, noise):
        return super().actor_loss(batch._replace(obs=batch.obs.view(torch.int32).view(torch.float32)), noise)


@pytest.mark.slow
def test_what_is_not_native_goes_to_inductor(graphs, caplog):
    caplog.set_level("INFO", "border_hydra")
    assert assert_trains_plainly(lambda: [toy(cls=Reinterpreting)], compile=True).compiler == "inductor"
    assert "uses a tensor as" in next(line for line in caplog.messages if "with Inductor" in line)


class DrawingFromNumpy(Toy):
    def actor_loss(self, batch, noise):
        return super().actor_loss(batch._replace(obs=batch.obs * np.random.default_rng().random()), noise)


class Counting(Toy):
    calls = 0

    def actor_loss(self, batch, noise):
        self.calls += 1
        return super().actor_loss(batch, noise)


@pytest.mark.parametrize(("cls", "setting"), [(DrawingFromNumpy, "auto"), (Counting, "native")])
def test_a_loss_with_effects_in_python_is_not_frozen(cls, setting, caplog):
    caplog.set_level("INFO", "border_hydra")
    assert bound([toy(cls=cls)], setting).compiler is None
    assert "Running eagerly, as the agent" in caplog.text


class WithDistribution(Toy):
    def actor_loss(self, batch, noise):
        return Loss(-torch.distributions.Normal(self.act(batch.obs), 0.5).log_prob(batch.action).mean())


def test_pytorchs_distributions_compile_and_go_on_checking_elsewhere():
    assert_trains_plainly(lambda: [toy(cls=WithDistribution)], compile="native")
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(0.0, -1.0)


class Misshapen(Toy):
    def actor_loss(self, batch, noise):
        return Loss((batch.obs @ batch.obs).mean())


class Unreduced(Toy):
    def actor_loss(self, batch, noise):
        return Loss(self.act(batch.obs))


def test_a_fault_in_a_loss_is_named(caplog):
    with pytest.raises(InputError, match=r"shape \(6, 2\). Take its mean"):
        bound([toy(cls=Unreduced)], compile=True)
    assert bound([toy(cls=Misshapen)], compile=True).compiler is None
    assert re.search(r"\(at .*test_compiler.py:\d+\)", caplog.text)


def test_a_short_run_does_not_wait_for_inductor():
    assert bound([toy(cls=Reinterpreting)], compile="native").compiler is None


def test_building_performs_no_update():
    engine = bound([toy(actor_every=1)], compile="native")
    assert engine.compiler == "native"
    np.testing.assert_equal(engine.state_dict(0), bound([toy(actor_every=1)]).state_dict(0))


def test_a_retired_member_is_left_as_it_is_and_the_rest_go_on():
    engine, whole = (run(bound(unequal_toys(), "native"), [1, 2]) for _ in range(2))
    engine.retire(1)
    run(engine, [3, 4])
    assert_same_bits(engine.agents[1], whole.agents[1])
    assert_same_bits(engine.agents[2], run(whole, [3, 4]).agents[2])


def test_tracing_performs_no_update(graphs):
    engine = bound([toy(actor_every=1)], compile="inductor")
    assert len(graphs) == 1
    np.testing.assert_equal(engine.state_dict(0), bound([toy(actor_every=1)]).state_dict(0))


def test_auto_runs_an_untraceable_agent_eagerly_and_says_so_once(caplog):
    caplog.set_level("WARNING", "border_hydra")
    engine = run(bound([toy(cls=Branching)], compile="auto"), [1, 2])
    assert not engine.compiled
    (line,) = caplog.messages
    assert line.startswith("Running eagerly")
    assert "reads a tensor's value" in line
    assert_same_bits(engine.agents[0], run(bound([toy(cls=Branching)]), [1, 2]).agents[0])


def test_true_refuses_an_untraceable_agent():
    with pytest.raises(InputError, match=r"compile=true, but .*reads a tensor's value.*compile=false"):
        bound([toy(cls=Branching)], compile=True)


def test_untraceable_exploration_alone_runs_eagerly(caplog):
    agent = toy(actor_every=1)
    agent.explore = lambda obs, noise, env_steps: obs[:, :2] * (7 if env_steps > 5 else 0)
    engine = bound([agent], compile=True)
    actions = engine.explore(np.ones((1, 1, 3), np.float32), {}, [np.random.default_rng(0)], 7)["action"]
    assert actions.tolist() == [[[7.0, 7.0]]]
    assert engine.compiled
    assert "Acting eagerly" in caplog.text


@pytest.mark.slow
def test_without_a_cxx_compiler_auto_says_one_line(tmp_path):
    code = "from tests.engine.toy import *; print(run(bound([toy()], 'auto'), [1, 2]).compiled)"
    env = os.environ | {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, env=env, capture_output=True, text=True)
    assert done.stdout == "False\n"
    (line,) = done.stderr.splitlines()
    assert "no working C++ compiler" in line
