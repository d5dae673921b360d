"""The offline agents' losses against their equations, worked in NumPy, and what they learn from a log."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import border_hydra
from border_hydra.agents.core.batch import batch_type
from border_hydra.buffers.pack_sampler import pack_sampler
from border_hydra.buffers.replay import make_replay
from border_hydra.buffers.spec import DataSpec, ReturnToGo
from border_hydra.config.run import BufferConfig
from border_hydra.datasets.transitions import Transitions
from border_hydra.errors import InputError
from tests.agents.helpers import CONTINUOUS, DISCRETE, HIGH, LOW, make_agent, make_batch, make_noise, mlp
from tests.agents.test_losses import ROWS, close, qvals, run, squashed_sample
from tests.agents.test_off_policy import UNIT, InNumPy
from tests.envs.transitions import Transition, block
from tests.training import tiny

TANH = {"action_limit": {"kind": "tanh"}}
CQL = {"kind": "cql", "gamma": 0.9, "n_action_samples": 4}


def with_fields(agent, **fields):
    """The losses on the batch and noise of `run`, with further fields."""
    batch = batch_type(tuple(fields))(*make_batch(agent.spaces), *map(torch.tensor, fields.values()))
    return {phase.name: phase.loss(batch, make_noise(agent.update_noise())) for phase in agent.phases()}


@pytest.mark.parametrize("calibrated", [False, True])
def test_cql(calibrated):
    _, files, b, noise = run(plain := make_agent(CQL, CONTINUOUS, actor=TANH))
    agent = make_agent(CQL | {"calibrated": calibrated}, CONTINUOUS, actor=TANH)
    agent.load_state_dict(plain.state_dict())
    floor = np.float32([-np.inf, *np.linspace(-2, 2, 15)])
    loss = with_fields(agent, floor=floor)["critic"]

    next_action, _ = squashed_sample(files["actor.pt"], b.next_obs, noise["next_action"])
    q = qvals(files, b.obs, b.action)
    error = q - b.reward - b.discount * qvals(files, b.next_obs, next_action, target=True).min(0)
    entries = []
    for i in range(4):
        entries.append(qvals(files, b.obs, LOW + (HIGH - LOW) * noise["uniform"][:, i]) + np.log(4 * 5))
        for obs, name in ((b.obs, "here"), (b.next_obs, "there")):
            action, log_prob = squashed_sample(files["actor.pt"], obs, noise[name][:, i])
            value = qvals(files, b.obs, action)
            entries.append((np.maximum(value, floor) if calibrated else value) - log_prob)
    gap = logsumexp(entries, axis=0) - q
    close(loss.value, np.mean(b.weight * (error**2 + 5 * gap)))
    close(loss.metrics["conservative_gap"], gap.mean())
    close(loss.priorities, abs(error).mean(0))


@pytest.mark.parametrize("masked", [False, True])
def test_discrete_cql(masked):
    agent = make_agent({"kind": "cql", "gamma": 0.9}, DISCRETE, seed=1)
    losses, files, b, _ = run(agent)
    mask = next_mask = np.ones((16, 3), bool)
    if masked:
        mask, next_mask = np.arange(3) != (b.action[:, None] + 1) % 3, np.arange(3) != ROWS[:, None] % 3
        losses = with_fields(agent, mask=mask, next_mask=next_mask)

    def values(obs, file="critic.pt", stem="critic"):
        return np.stack([mlp(files[file], f"{stem}{i}.", obs) for i in range(2)])

    best = np.where(next_mask, values(b.next_obs).min(0), -np.inf).argmax(1)
    later = values(b.next_obs, "critic.tgt.pt", "critic_tgt").min(0)
    assert (best != later.argmax(1)).any()
    q = values(b.obs)[:, ROWS, b.action]
    gap = logsumexp(np.where(mask, values(b.obs), -np.inf), axis=2) - q
    error = q - b.reward - b.discount * later[ROWS, best]
    close(losses["critic"].value, np.mean(b.weight * (error**2 + gap)))


def test_td3_bcs_actor_loss_is_the_papers():
    it = InNumPy({"kind": "td3_bc", "alpha": 1.5})
    b = it.b
    action = np.tanh(mlp(it.files["actor.pt"], "actor.", b["obs"]))
    q = it.critics(b["obs"], action)[0, :, 0]
    each = -1.5 * q / abs(q).mean() + ((action - b["action"]) ** 2).mean(1)
    assert it.losses["actor"] == pytest.approx((b["weight"] * each).mean(), rel=1e-4)


def test_rebracs_losses_are_the_papers():
    logged, has_next = np.float32(np.linspace(-1, 1, 32).reshape(16, 2)), np.float32(ROWS % 4 > 0)
    it = InNumPy({"kind": "td3", "actor_value": "min"})
    agent = make_agent({"kind": "rebrac", "actor_beta": 0.3, "critic_beta": 0.7}, UNIT, actor=TANH)
    agent.load_state_dict(it.agent.state_dict())
    losses, b = with_fields(agent, next_action=logged, has_next=has_next), it.b

    smoothing = (0.2 * it.noise["next_action"]).clip(-0.5, 0.5)
    later = (np.tanh(mlp(it.files["actor.tgt.pt"], "actor_tgt.", b["next_obs"])) + smoothing).clip(-1, 1)
    value = it.critics(b["next_obs"], later, target=True).min(0)[:, 0]
    target = b["reward"] + it.discount * (value - 0.7 * has_next * ((later - logged) ** 2).sum(1))
    errors = it.critics(b["obs"], b["action"])[..., 0] - target
    close(losses["critic"].value, (b["weight"] * errors**2).mean(1).sum())
    action = np.tanh(mlp(it.files["actor.pt"], "actor.", b["obs"]))
    q = it.critics(b["obs"], action).min(0)[:, 0]
    each = 0.3 * ((action - b["action"]) ** 2).sum(1) - q / abs(q).mean()
    close(losses["actor"].value, (b["weight"] * each).mean())


def replay(gamma, online, **more):
    """Rewards 1, 2, 4 and a termination; then −1, 2 and a timeout."""
    obs, reward = np.arange(20, dtype=np.float32).reshape(5, 4), np.float32([1, 2, 4, -1, 2])
    data = Transitions(obs, np.zeros(5, int), reward, obs, np.arange(5) == 2, np.isin(range(5), (2, 4)))
    spec, rng = DataSpec(derived={"floor": ReturnToGo(gamma)}), np.random.default_rng(0)
    source = make_replay(
        BufferConfig(), DISCRETE, rng=rng, gamma=gamma, dataset=data, online=online, spec=spec, **more
    )
    return source, {name: field.zeros(200) for name, field in spec.fields(DISCRETE).items()}


@pytest.mark.parametrize("from_dataset", [None, 100])
def test_the_floor_is_the_datas_return_with_the_least_reward_after_a_timeout(from_dataset):
    source, out = replay(0.5, online=True, from_dataset=from_dataset)
    source.add(block(Transition(0, np.full(4, 20), 0, 9.0, np.zeros(4), True, False, None, {})))
    for _ in range(2):
        source.sample_into(out, 0)
        found = dict(zip((out["obs"][:, 0] // 4).tolist(), out["floor"].tolist(), strict=True))
        assert found == {0: 3, 1: 4, 2: 4, 3: -0.5, 4: 1, 5: -np.inf}


def test_members_with_other_discounts_do_not_share_a_floor():
    for gammas, shared in (((0.5, 0.5), True), ((0.5, 0.9), False)):
        sources, outs = zip(*(replay(gamma, online=False) for gamma in gammas), strict=True)
        batches = {name: np.stack([out[name] for out in outs]) for name in outs[0]}
        assert (pack_sampler(sources, batches) is not None) == shared


def learned(folder, columns, *given):
    np.savez(folder / "d.npz", **columns)
    settings = (
        "agent.batch_size=64 network.units=[32] optimizer.lr=0.01 trainer.max_opts=300 dataset.holdout=0"
    )
    quiet = "trainer.record_agent_info_interval=null trainer.record_compute_cost_interval=null"
    run_dir = folder / str(len(list(folder.iterdir())))
    tiny.train(run_dir, f"dataset.source={folder}/d.npz", *settings.split(), *quiet.split(), *given)
    return border_hydra.load_policy(run_dir)


def test_discrete_cql_finds_a_rare_good_action_unless_its_weight_holds_it_to_the_data(tmp_path):
    """In state s, action s + 1 pays 1, and the log takes it a quarter of the time. Else it takes s."""
    rng = np.random.default_rng(0)
    state, good = rng.integers(3, size=600), rng.random(600) < 0.25
    log = {"obs": np.eye(3)[state], "actions": (state + good) % 3, "rewards": good, "terminals": np.ones(600)}
    for weight, best in ((1, [1, 2, 0]), (200, [0, 1, 2])):
        policy = learned(tmp_path, log, "agent=cql", f"agent.conservative_weight={weight}")
        assert policy.batch(np.eye(3)).tolist() == best


def bandit():
    """The reward rises with the action, which the log keeps within 0.2 of ∓0.5. Two rows set the bounds."""
    rng = np.random.default_rng(0)
    state = rng.integers(2, size=600)
    action = np.append(state[2:] - 0.5 + rng.uniform(-0.2, 0.2, 598), [-1, 1])
    state = np.append(state[2:], [2, 2])
    return {"obs": np.eye(3)[state], "actions": action, "rewards": action, "terminals": np.ones(600)}


def test_cql_stays_with_the_datas_actions_where_sac_would_leave_them(tmp_path):
    given = [
        "agent=cql",
        "agent.n_action_samples=3",
        "agent.ent_coef_mode=fix",
        "agent.ent_coef_mode.alpha=0.01",
        "optimizer.schedule=linear",  # the default
    ]
    assert_allclose(learned(tmp_path, bandit(), *given).batch(np.eye(3)[:2])[:, 0], [-0.5, 0.5], atol=0.2)
    free = learned(tmp_path, bandit(), *given, "agent.conservative_weight=0")
    assert (free.batch(np.eye(3)[:2])[:, 0] > [-0.2, 0.8]).all()


@pytest.mark.parametrize(
    ("agent", "held", "free"),
    [("td3_bc", "alpha=0.05", "alpha=20"), ("rebrac", "actor_beta=20", "actor_beta=0.01")],
)
def test_the_weight_of_cloning_holds_td3_to_the_datas_actions(agent, held, free, tmp_path):
    states = np.eye(3)[:2]
    assert_allclose(
        learned(tmp_path, bandit(), f"agent={agent}", f"agent.{held}").batch(states)[:, 0],
        [-0.5, 0.5],
        atol=0.15,
    )
    assert (
        learned(tmp_path, bandit(), f"agent={agent}", f"agent.{free}").batch(states)[:, 0] > [-0.2, 0.8]
    ).all()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["compile=false", "compile=true"])
@pytest.mark.parametrize(
    "agent",
    [("agent=cql", "agent.calibrated=true"), ("agent=td3_bc",), ("agent=rebrac",)],
    ids=["cal-ql", "td3-bc", "rebrac"],
)
def test_a_pack_goes_online_and_resumes_exactly(tmp_path, agent, way):
    data = f"dataset.source={tiny.write_dataset(tmp_path / 'd.npz', 0)}"
    given = [*agent, data, "env.id=Pendulum-v1", "dataset.holdout=0.2", "n_seeds=2", way]
    tiny.train(tmp_path / "offline", *given, "trainer.max_opts=4")
    online = ["dataset.online=true", f"init.run={tmp_path}/offline/seed-0", "trainer.max_opts=20"]
    cut, whole = tiny.interrupted_and_resumed(tmp_path, [("update", 7)], *given, *online)
    assert cut == whole and whole[0]["summary"]["status"] == "finished"


def test_advice_for_discrete_data_points_to_cql_or_bc(tmp_path, caplog):
    log = bandit() | {"actions": np.arange(600) % 2}
    with pytest.raises(InputError, match="Try agent=cql or agent=bc"):
        learned(tmp_path, log, "agent=td3_bc", "dataset.actions=choices")
    for agent in ("dqn", "cql", "bc"):
        caplog.clear()
        given = [f"agent={agent}", f"dataset.source={tmp_path}/d.npz", "trainer.max_opts=1", "logger=none"]
        border_hydra.train([*given, f"hydra.run.dir={tmp_path / agent}"])
        assert ("Try agent=cql or agent=bc" in caplog.text) == (agent == "dqn")
        assert "no effect" not in caplog.text


def test_cql_says_which_keys_are_for_the_other_kind_of_action(tmp_path, caplog):
    given = ["agent=cql", "trainer.max_opts=1", "agent.calibrated=true", "agent.explorer.eps_start=0.5"]
    for log, idle in ((bandit(), "explorer"), (bandit() | {"actions": np.arange(600) % 2}, "calibrated")):
        caplog.clear()
        learned(tmp_path, log, *given)
        said = [text.split()[0] for text in caplog.messages if "no effect: the actions" in text]
        assert said == [f"agent.{idle}"]
