"""Action masks, from the environment to the losses, a dataset, a policy and an export."""

import runpy

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch.testing import assert_close

import border_hydra
from border_hydra.agents.core.batch import batch_type
from border_hydra.agents.core.explorers import build_explorer
from border_hydra.agents.dqn import Dqn
from border_hydra.buffers.replay import make_replay
from border_hydra.buffers.spec import DataSpec
from border_hydra.commands.main import main
from border_hydra.config.agents import Explorer
from border_hydra.config.run import BufferConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.agents.helpers import DISCRETE, make_agent, make_batch, make_noise, shaken
from tests.envs import masked_task
from tests.envs.masked_task import BEST, ENV, RANDOM, Jobs
from tests.envs.transitions import Transition, block
from tests.training.tiny import PPO, interrupted_and_resumed, train

AGENTS = {"dqn": ("agent=dqn",), "iqn": ("agent=iqn",), "sac": ("agent=sac",), "ppo": PPO}


@pytest.fixture(autouse=True)
def no_invalid_action():
    masked_task.invalid.clear()
    yield
    assert not masked_task.invalid


def jobs(source="method", parts=False):
    return ENV, f"env.kwargs={{source:{source},parts:{parts}}}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "source", "parts", "more"),
    [
        ("dqn", "method", False, ("agent.explorer.kind=softmax", "trainer.warmup_actions=held")),
        ("dqn", "info", True, ("env.n_envs=2", "env.vector=subprocess", "buffer.n_step=3")),
        ("iqn", "observation", False, ("n_seeds=2", "compile=true")),
        ("sac", "info", False, ("buffer=prioritized", "env.normalize_obs=true", "env.max_episode_steps=3")),
        ("sac", "observation", True, ("n_seeds=2", "compile=true")),
        ("ppo", "method", True, ("network.memory=gru", "agent.sequence_length=2")),
        ("ppo", "observation", False, ("env.normalize_obs=true",)),
    ],
)
def test_no_invalid_action_is_taken_and_a_resume_is_exact(agent, source, parts, more, tmp_path):
    given = (*AGENTS[agent], *jobs(source, parts), *more, "evaluation.epsilon=0.5", "trainer.max_opts=20")
    cut, whole = interrupted_and_resumed(tmp_path, [("env step", 7), ("update", 9)], *given)
    assert cut == whole


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "agent=dqn trainer.max_opts=1500 agent.explorer.final_step=1500 agent.soft_update_interval=50",
        "agent=sac trainer.max_opts=2000 agent.batch_size=64 critic.tau=0.05 agent.ent_coef_mode.lr=0.01",
        "agent=ppo trainer.max_opts=20 trainer.opt_interval=256",
    ],
    ids=["dqn", "sac", "ppo"],
)
def test_it_clearly_beats_random_valid_play(settings, tmp_path):
    common = (
        "optimizer.lr=0.003 network.units=[64] evaluation.episodes=100 trainer.eval_interval=null logger=none"
    )
    result = border_hydra.train(f"{settings} {common} {ENV} device=cpu hydra.run.dir={tmp_path}")
    assert result.score > RANDOM + 0.8 * (BEST - RANDOM)


@pytest.mark.parametrize(
    "agent", [{"kind": "dqn"}, {"kind": "dqn", "double_dqn": True}, {"kind": "iqn"}, {"kind": "sac"}]
)
def test_a_target_does_not_depend_on_an_invalid_actions_value(agent):
    agent = shaken(make_agent(agent, DISCRETE.replace(masks="info")))
    plain = make_batch(DISCRETE)._replace(action=torch.arange(16) % 2)
    mask = torch.tensor([True, True, False]).expand(16, 3)
    batch, noise = batch_type(("mask", "next_mask"))(*plain, mask, mask), make_noise(agent.update_noise(), 16)

    def losses():
        return [[phase.loss(each, noise).value.item() for phase in agent.phases()] for each in (batch, plain)]

    masked, unmasked = losses()
    for name, parameter in agent.named_parameters():
        if name.endswith("bias") and parameter.shape[-1] == 3:
            parameter.data[..., 2] += 50
    assert losses()[0] == masked and losses()[1] != unmasked


def test_exploration_is_uniform_over_the_valid_actions():
    uniform = torch.rand(9000, 2, generator=torch.Generator().manual_seed(0))
    uniform[:2, 1] = torch.tensor([0, 1 - 2**-24])
    mask = torch.tensor([False, True, True, False, True, False]).expand(9000, 6)
    greedy = build_explorer(Explorer("epsilon_greedy", eps_start=0.6), 6)
    taken = greedy(torch.arange(6.0).expand(9000, 6), uniform, torch.tensor(0.0), mask).bincount(minlength=6)
    assert_close(taken / 9000, torch.tensor([0, 0.2, 0.2, 0, 0.6, 0]), atol=0.015, rtol=0)
    assert not taken[~mask[0]].any()
    softmax = build_explorer(Explorer("softmax"), 2)  # a draw of 0 makes every score -inf
    assert softmax(torch.zeros(1, 2), torch.zeros(1, 2), None, torch.tensor([[False, True]])).item() == 1


def test_an_n_step_rows_next_mask_is_that_of_its_next_observation():
    spaces, flags = Spaces(Box(0, 9, (1,)), Discrete(8), masks="info"), np.eye(8, dtype=bool)
    replay = make_replay(BufferConfig(capacity=5, n_step=3), spaces, rng=np.random.default_rng(0), gamma=1)
    for t in range(7):
        masks = {"mask": flags[t], "next_mask": flags[t + 1]}
        replay.add(
            block(Transition(0, np.float32([t]), t, 0.0, np.float32([t + 1]), False, False, None, masks))
        )
    batch = {name: field.zeros(40) for name, field in DataSpec().fields(spaces).items()}
    replay.sample_into(batch, 0)
    assert batch["steps"].max() == 3
    assert batch["mask"].argmax(1).tolist() == batch["obs"][:, 0].tolist()
    assert batch["next_mask"].argmax(1).tolist() == batch["next_obs"][:, 0].tolist()


def test_a_combination_is_valid_if_each_of_its_options_is():
    spaces = Spaces(Discrete(2), MultiDiscrete([3, 2]), combined=True)
    masks = np.array([[1, 0, 1, 0, 1], [0, 1, 0, 0, 0]], bool)  # a part with no option has them all
    assert [np.flatnonzero(row).tolist() for row in spaces.allowed(masks)] == [[1, 5], [2, 3]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "source", "parts"),
    [("dqn", "info", True), ("sac", "method", False), ("ppo", "observation", True)],
)
def test_a_policy_and_its_exports_heed_the_mask(agent, source, parts, tmp_path):
    run = train(tmp_path / "run", *AGENTS[agent], *jobs(source, parts), "trainer.max_opts=1").run_dir
    for form, out in (("numpy", "out"), ("onnx", "policy.onnx")):
        assert main(["export", str(run), "--trust", f"--format={form}", f"--out={tmp_path / out}"]) == 0
    policy, env = border_hydra.load_policy(run, trust=True), Jobs(source, parts)
    exported = runpy.run_path(str(tmp_path / "out/policy.py"))["Policy"]()
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for seed in range(5):
        (obs, info), ended = env.reset(seed=seed), False
        while not ended:
            if source == "observation":
                mask, feed = None, {f"obs.{key}": np.float32([part]) for key, part in obs.items()}
            else:
                mask, feed = info.get("action_mask", env.mask()), {"obs": obs[None], "mask": env.mask()[None]}
            action = policy(obs, mask=mask)
            others = (
                policy.batch([obs], mask=None if mask is None else [mask])[0],
                exported(obs, mask),
                session.run(None, feed)[0][0],
            )
            assert all(np.array_equal(other, action) for other in others)
            obs, _, ended, _, info = env.step(policy(obs, deterministic=False, mask=mask) if seed else action)


def test_a_policy_says_what_is_wrong_with_a_mask(tmp_path):
    policy, obs = border_hydra.load_policy(train(tmp_path, ENV).run_dir, trust=True), np.zeros(10)
    for mask, words in (
        ([0, 2, 3], "has 3 entries.*needs 5 flags"),
        ([0, 1, 2, 3, 4], "needs 5 flags"),
        ([0] * 5, "no action"),
    ):
        with pytest.raises(InputError, match=words):
            policy(obs, mask=mask)
    with pytest.raises(InputError, match=r"mask=\.\.\."):
        policy(obs, [1] * 5)
    with pytest.raises(InputError, match="1 masks for 2"):
        policy.batch([obs, obs], mask=[[1] * 5])
    with pytest.raises(InputError, match=r"Call policy\(obs, mask=...\) with the environment's action_masks"):
        policy(obs)


@pytest.mark.parametrize(("source", "parts"), [("method", True), ("observation", False)])
def test_a_collected_dataset_brings_its_masks(source, parts, tmp_path, caplog):
    train(tmp_path / "run", *jobs(source, parts))
    words = ["--trust", "--steps=200", "--epsilon=0.5", "--random-share=0.5", f"--out={tmp_path / 'data'}"]
    assert main(["collect", str(tmp_path / "run"), *words]) == 0
    for agent in ("bc", "dqn"):
        given = f"agent={agent} dataset.source={tmp_path / 'data'} {' '.join(jobs(source, parts))}"
        with border_hydra.build(
            f"{given} trainer.max_opts=3 logger=none hydra.run.dir={tmp_path / agent}"
        ) as run:
            run.fit()
            batch = run.module.loop.engine.batches[0]
        assert run.result.status == "finished" and "every action" not in caplog.text
        waiting = batch["obs"][:, -5:] > 0
        valid = batch["mask"].reshape(-1, 5, 3).any(2) if parts and agent == "dqn" else batch["mask"][:, :5]
        assert (valid == waiting).all()


def test_a_file_without_masks_is_learned_from_with_a_warning(tmp_path, caplog):
    np.savez(
        tmp_path / "data.npz",
        observations=np.zeros((9, 10)),
        actions=np.ones(9),
        rewards=np.ones(9),
        terminals=np.ones(9),
    )
    assert train(tmp_path / "run", ENV, f"dataset.source={tmp_path / 'data.npz'}").status == "finished"
    assert "has no action masks" in caplog.text


def test_taxis_masks_are_heeded_unless_that_is_turned_off(tmp_path):
    """An invalid pick-up or drop-off costs 10, and any other step 1."""
    taxi = "env.id=Taxi", "evaluation.epsilon=1", "evaluation.episodes=5", "trainer.max_opts=1"
    assert train(tmp_path / "on", *taxi).score == -25
    assert train(tmp_path / "off", *taxi, "action_masks=false").score < -50


class Maskless(Dqn):
    def act(self, obs):
        return super().act(obs)


class Heir(Dqn):
    pass


class Sloppy(gym.Wrapper):
    def __init__(self, masks):
        super().__init__(gym.make("CartPole-v1"))
        self.masks = masks

    def action_masks(self):
        return self.masks


gym.register("Sloppy-v0", lambda masks: Sloppy(masks))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (("env.kwargs.masks=[1,0,1]",), r"action_masks\(\) has 3 entries"),
        (("env.kwargs.masks=[0,0]",), "allows no action"),
        (("env.kwargs.masks=[0,1]", f"+agent._target_={__name__}.Maskless"), "have no argument `mask`"),
    ],
)
def test_masks_that_cannot_be_heeded_are_refused(given, words, tmp_path):
    with pytest.raises(InputError, match=f"{words}.*action_masks=false"):
        train(tmp_path, f"env.id={__name__}:Sloppy-v0", *given)
    assert train(tmp_path, f"env.id={__name__}:Sloppy-v0", *given, "action_masks=false").status == "finished"


def test_a_subclass_takes_no_invalid_action(tmp_path):
    assert train(tmp_path, ENV, f"+agent._target_={__name__}.Heir").status == "finished"


class Mirrored(gym.ActionWrapper):
    def action(self, action):
        return 6 - action


class MirroredWithMask(Mirrored):
    def action_masks(self):
        return self.unwrapped.mask()[::-1]


class Silent(gym.Wrapper):
    def reset(self, **kwargs):
        return self.env.reset(**kwargs)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}


@pytest.mark.parametrize(
    ("source", "wrapper", "words"),
    [
        ("method", f"{__name__}.Mirrored", "Mirrored gave the task the action"),
        ("info", f"{__name__}.Mirrored", "must change the mask to match"),
        ("info", f"{__name__}.Silent", "Silent hides the task's action mask"),
        ("observation", "gymnasium.wrappers.FlattenObservation", "FlattenObservation hides"),
    ],
)
def test_a_wrapper_that_spoils_the_mask_is_refused(source, wrapper, words, tmp_path):
    with pytest.raises(InputError, match=words):
        train(tmp_path, *jobs(source), f"env.wrappers=[{{_target_:{wrapper}}}]")


def test_a_wrapper_may_change_actions_and_masks_together(tmp_path):
    assert (
        train(tmp_path, ENV, f"env.wrappers=[{{_target_:{__name__}.MirroredWithMask}}]").status == "finished"
    )


@pytest.mark.slow
def test_exports_give_no_action_without_a_mask_or_for_an_unknown_category(tmp_path, capsys):
    run = train(tmp_path / "run", "env.id=Taxi", "trainer.max_opts=1").run_dir
    for form, out in (("numpy", "out"), ("onnx", "policy.onnx")):
        assert main(["export", str(run), f"--format={form}", f"--out={tmp_path / out}"]) == 0
    assert main(["export", str(run), "--format=border", f"--out={tmp_path / 'border'}"]) == 2
    assert "cannot express action masks" in capsys.readouterr().err
    states, masks = np.array([3, 500, -1, 3]), np.array([[0, 0, 1, 0, 0, 0]] * 3 + [[0] * 6], bool)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert session.run(None, {"obs": states, "mask": masks})[0].tolist() == [2, *[-(2**63)] * 3]
    with pytest.raises(ValueError, match="mask"):
        session.run(None, {"obs": states})
    for policy in (
        runpy.run_path(str(tmp_path / "out/policy.py"))["Policy"](),
        border_hydra.load_policy(run),
    ):
        assert policy(3, mask=masks[0]) == 2
        for state, mask in [(3, None), (3.5, masks[0]), *zip(states[1:], masks[1:], strict=True)]:
            with pytest.raises(ValueError, match=r"mask|outside|values are whole"):
                policy(state, mask=mask)


def test_a_masked_action_is_not_repeated(tmp_path):
    with pytest.raises(InputError, match="action_repeat=2 would repeat"):
        train(tmp_path, ENV, "env.action_repeat=2")
