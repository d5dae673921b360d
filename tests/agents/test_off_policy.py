"""TD3, TQC, CrossQ and the options that make SAC's variants, against NumPy and Stable-Baselines3."""

import subprocess
from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from safetensors.torch import load_file
from torch.testing import assert_close

import border_hydra
from benchmarks.peers import ROOT, install
from border_hydra.agents.core.build import build_agent
from border_hydra.commands.main import main
from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks.critic import RandomSubset
from border_hydra.networks.training_layer import updating
from tests.agents.helpers import DISCRETE, as_arrays, make_agent, make_batch, make_noise, mlp, shaken
from tests.engine.toy import bound
from tests.training.tiny import DQN, SAC, interrupted_and_resumed, train, write_dataset

UNIT = Spaces(Box(-9, 9, (4,)), Box(-1, 1, (2,)))
TANH = {"action_limit": {"kind": "tanh"}}
PRESETS = ["td3", "tqc", "crossq", "redq", "droq", "simba"]


class InNumPy:
    """An agent's networks, from its weight files alone."""

    def __init__(self, config, **sections):
        self.agent = shaken(make_agent(config, UNIT, actor=TANH, **sections))
        batch, noise = make_batch(UNIT), make_noise(self.agent.update_noise())
        self.files = {name: as_arrays(tensors) for name, tensors in self.agent.weight_files().items()}
        self.b, self.noise = as_arrays(batch._asdict()), as_arrays(noise)
        self.discount = self.b["continues"] * 0.99 ** self.b["steps"]
        self.losses = {phase.name: phase.loss(batch, noise).value.item() for phase in self.agent.phases()}

    def critics(self, obs, action, target=False):
        file, stem = ("critic.tgt.pt", "critic_tgt") if target else ("critic.pt", "critic")
        numbers = range(self.agent.config.critic_config.n_nets)
        return np.array([mlp(self.files[file], f"{stem}{i}.", np.hstack([obs, action])) for i in numbers])

    def sample(self, obs, name):
        with torch.no_grad():
            policy = self.agent.actor(torch.tensor(obs, dtype=torch.float32))
            drawn = policy.sample_with_log_prob(torch.tensor(self.noise[name], dtype=torch.float32))
        return [each.numpy() for each in drawn]


def test_td3s_losses_are_the_papers():
    it = InNumPy({"kind": "td3", "target_std": 0.6})
    b, smoothing = it.b, (0.6 * it.noise["next_action"]).clip(-0.5, 0.5)
    next_action = (np.tanh(mlp(it.files["actor.tgt.pt"], "actor_tgt.", b["next_obs"])) + smoothing).clip(
        -1, 1
    )
    target = b["reward"] + it.discount * it.critics(b["next_obs"], next_action, target=True).min(0)[:, 0]
    errors = it.critics(b["obs"], b["action"])[..., 0] - target
    first = it.critics(b["obs"], np.tanh(mlp(it.files["actor.pt"], "actor.", b["obs"])))[0, :, 0]
    expected = {"critic": (b["weight"] * errors**2).mean(1).sum(), "actor": -(b["weight"] * first).mean()}
    assert it.losses == pytest.approx(expected, rel=1e-4)


def test_tqcs_losses_are_the_papers():
    it = InNumPy({"kind": "tqc", "n_quantiles": 5, "n_dropped": 2, "ent_coef_mode": {"alpha": 0.3}})
    b, terms = it.b, []
    next_action, next_log_prob = it.sample(b["next_obs"], "next_action")
    ours, theirs = it.critics(b["obs"], b["action"]), it.critics(b["next_obs"], next_action, target=True)
    for row in range(16):
        for atom in sorted(theirs[:, row].ravel())[:6]:
            target = b["reward"][row] + it.discount[row] * (atom - 0.3 * next_log_prob[row])
            for (_, i), quantile in np.ndenumerate(ours[:, row]):
                u = target - quantile
                huber = u**2 / 2 if abs(u) < 1 else abs(u) - 0.5
                terms.append(b["weight"][row] * abs((i + 0.5) / 5 - (u < 0)) * huber)
    action, log_prob = it.sample(b["obs"], "action")
    actor = b["weight"] * (0.3 * log_prob - it.critics(b["obs"], action).mean((0, 2)))
    assert it.losses == pytest.approx({"critic": np.mean(terms), "actor": actor.mean()}, rel=1e-4)


@pytest.mark.parametrize(("by", "reduce"), [("min", np.min), ("mean", np.mean)])
def test_the_actor_maximises_the_value_that_it_is_told_to(by, reduce):
    it = InNumPy({"kind": "sac", "actor_value": by}, critic={"n_nets": 3})
    action, log_prob = it.sample(it.b["obs"], "action")
    expected = it.b["weight"] * (log_prob - reduce(it.critics(it.b["obs"], action), axis=0)[:, 0])
    assert it.losses["actor"] == pytest.approx(expected.mean(), rel=1e-4)


def test_each_pair_of_critics_is_drawn_equally_often():
    torch.manual_seed(0)
    with updating(lambda _, shape: torch.rand(shape)):
        kept = [RandomSubset(2)(torch.zeros(4, 3)).isfinite() for _ in range(1200)]
    assert all((each == each[:, :1]).all() for each in kept)
    pairs = Counter(tuple(each[:, 0].nonzero().ravel().tolist()) for each in kept)
    assert set(map(len, pairs)) == {2} and list(pairs.values()) == pytest.approx([200] * 6, abs=45)


def test_a_dueling_head_adds_centred_advantages_to_a_value():
    agent, obs = shaken(make_agent({"kind": "dqn", "dueling": True}, DISCRETE)), make_batch(DISCRETE).obs
    out = mlp(as_arrays(agent.weight_files()["qnet.pt"]), "net.", obs.numpy())
    expected = out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdims=True)
    np.testing.assert_allclose(agent.q_values(obs).detach(), expected, atol=1e-5)


@pytest.mark.parametrize(("agent", "delay"), [("td3", 2), ("crossq", 3), ("sac", 4)])
def test_the_actor_waits_for_its_delay(agent, delay, tmp_path):
    def actor_after(updates):
        given = (f"agent={agent}", f"agent.policy_delay={delay}", f"trainer.max_opts={updates}")
        given += ("optimizer.schedule=constant",)
        return load_file(train(tmp_path / str(updates), *SAC, *given).run_dir / "last/actor.pt")

    first, waiting, stepped = map(actor_after, (delay, 2 * delay - 1, 2 * delay))
    assert_close(first, waiting, rtol=0, atol=0)
    assert not any(torch.equal(first[name], stepped[name]) for name in first)


@pytest.mark.parametrize(("penalty", "recovers"), [(0.001, True), (0, False)])
def test_td3s_actor_comes_back_from_saturation(penalty, recovers):
    agent = build_agent(resolve(compose(["agent=td3", f"agent.saturation_penalty={penalty}"])), UNIT, 0)
    bias = agent.actor.net.mlp["ln2"].bias
    bias.data.fill_(12)  # where float32's tanh is exactly 1
    agent.actor_loss(make_batch(UNIT)._replace(weight=torch.ones(16)), {}).value.backward()
    assert_close(bias.grad, torch.full_like(bias, 2 * penalty * 10), rtol=0.05, atol=1e-9)
    assert bool(bias.grad.all()) == recovers


def preset(name):
    own = ("network.units=[8,8]", "actor.policy_config.units=[8]") if name == "simba" else ()
    return (*SAC, f"agent={name}", "agent.n_updates_per_opt=2", *own)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PRESETS, "rlpd"])
def test_a_preset_resumes_exactly_and_exports(name, tmp_path):
    data = [f"dataset.source={write_dataset(tmp_path / 'data.npz', seed=0)}"] * (name == "rlpd")
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 17)], *preset(name), *data)
    assert cut == whole
    forms = [("numpy", "out")] + [("onnx", "policy.onnx")] * (
        name not in ("redq", "droq", "rlpd")
    )  # as SAC's
    for form, out in forms:  # which check themselves against the agent
        assert (
            main(["export", str(tmp_path / "cut"), "--trust", f"--format={form}", f"--out={tmp_path / out}"])
            == 0
        )


@pytest.mark.parametrize(
    "name", [*PRESETS[:3], *(pytest.param(n, marks=pytest.mark.slow) for n in PRESETS[3:])]
)
def test_a_compiled_packs_member_trains_as_it_does_eagerly_and_alone(name, tmp_path):
    given = (*preset(name), "trainer.max_opts=4", "optimizer.eps=0.001")
    train(tmp_path / "pack", *given, "compile=true", "n_seeds=2")
    train(tmp_path / "alone", *given, "seed=1")
    for file in (tmp_path / "alone/last").iterdir():
        assert_close(
            load_file(tmp_path / "pack/seed-1/last" / file.name), load_file(file), rtol=1e-3, atol=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "iqn"])
def test_a_dueling_agent_exports_but_not_to_border(agent, tmp_path, capsys):
    run = str(train(tmp_path / "run", *DQN, f"agent={agent}", "agent.dueling=true").run_dir)
    assert main(["export", run, "--format=onnx", f"--out={tmp_path / 'policy.onnx'}"]) == 0
    assert main(["export", run, "--format=border", f"--out={tmp_path / 'border'}"]) == 2
    assert "Border cannot express" in capsys.readouterr().err
    assert border_hydra.load_policy(run).q_values(np.zeros(4, np.float32)).shape == (2,)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("agent=sac critic.n_min=3", "n_min=3 is more than critic.n_nets=2"),
        ("agent=tqc agent.n_dropped=25", "n_dropped=25 must be below"),
        ("agent=sac network=simba network.units=[8,16]", "one width"),
    ],
)
def test_settings_that_cannot_work_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        resolve(compose(given.split()))


def _peers_name(file, name, kind):
    """Where Stable-Baselines3 keeps one of our tensors."""
    stem, *path, layer, part = name.split(".")
    part = {"running_mean": "ra_mean", "running_var": "ra_var", "batches": "steps"}.get(part, part)
    if not path:
        return f"actor.{'mu' if layer == 'mean' else 'log_std'}.{part}"
    place = 2 * int(layer[-1])
    if kind == "crossq":
        place, part = (
            (place + int(layer[-1]) + 1, part)
            if "ln" in layer
            else (3 * place // 2, part.replace("weight", "scale"))
        )
    owner = file.removesuffix(".pt").replace(".tgt", "_target")
    within = f"qf{stem[-1]}" if "critic" in owner else "mu" if kind == "td3" else "latent_pi"
    return f"{owner}.{within}.{place}.{part}"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["td3", "tqc", "crossq"])
def test_the_losses_of_six_updates_equal_stable_baselines3s(kind, tmp_path):
    subprocess.run(
        [install("sb3"), "-m", "tests.peers.sb3_off_policy", kind, tmp_path / "sb3.npz"], cwd=ROOT, check=True
    )
    theirs = np.load(tmp_path / "sb3.npz")
    given = [f"agent={kind}", "agent.batch_size=32", "network.units=[16,16]", "optimizer.lr=0.01"]
    given += ["optimizer.weight_decay=0", "optimizer.schedule=constant", "critic.tau=0.005"]
    given += {  # as published
        "td3": ["agent.saturation_penalty=0"],
        "tqc": ["agent.ent_coef_mode.initial=1", "agent.fit_mean=false"],
        "crossq": ["agent.ent_coef_mode.initial=1", "agent.output_scale=1", "agent.policy_delay=3"],
    }[kind]
    agent = build_agent(resolve(compose(given)), UNIT, 0)
    for file, tensors in agent.weight_files().items():
        for name, view in tensors.items() if file != "ent_coef.pt" else ():
            view.copy_(torch.tensor(theirs[_peers_name(file, name, kind)]))
    engine = bound([agent])
    for name, array in engine.batches[0].items():
        array[...] = theirs.get(name, 1)
    for update in range(1, 7):
        engine.update(update, [np.random.default_rng(update)])
        engine.soft_update(update, update)
        for phase in agent.phases():
            if update % phase.every == 0:
                expected = theirs[f"{update}/train/{phase.name}_loss"]
                assert engine.metrics()[0][f"loss_{phase.name}"] == pytest.approx(
                    expected, rel=1e-3, abs=1e-5
                )
