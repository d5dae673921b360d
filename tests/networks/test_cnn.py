"""`network=cnn` and `network=auto`: finding the images, scaling and shifting them, and learning from them."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text
from torch.nn import functional as F
from torch.testing import assert_close

import border_hydra
from border_hydra.agents.core.compatibility import spaces_for_agent
from border_hydra.buffers.stores import make_store, store_bytes
from border_hydra.commands.main import main
from border_hydra.config.compose.composer import compose
from border_hydra.config.parts import NetworkConfig
from border_hydra.config.resolve import resolve
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks import build_network
from border_hydra.networks.cnn import RandomShift
from border_hydra.networks.training_layer import updating
from tests.agents.helpers import make_agent, make_batch, make_noise
from tests.training.tiny import PPO, interrupted_and_resumed, train


def picture(*shape):
    return Box(0, 255, shape, np.uint8)


def fitted(observation, *given):
    spaces = spaces_for_agent(resolve(compose(given)), Spaces(observation, Discrete(2)))
    return Spaces.from_json(spaces.to_json())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observation", "auto", "planes"),
    [
        (picture(96, 96, 3), True, [(3, 96, 96)]),
        (picture(4, 84, 84), True, [(4, 84, 84)]),
        (picture(3, 20, 30, 3), True, [(9, 20, 30)]),
        (picture(210, 160), True, [(1, 210, 160)]),
        (picture(7, 7, 3), True, [(3, 7, 7)]),
        (picture(8, 8, 12), True, [(12, 8, 8)]),
        (Box(0, 1, (10, 10, 4), bool), True, [(4, 10, 10)]),
        (Box(-1, 1, (2, 6, 7)), True, [(2, 6, 7)]),
        (
            Dict(a=picture(36, 40, 3), b=Discrete(3), c=MultiBinary((2, 5, 5)), d=Box(0, 1, (4, 9))),
            True,
            [(3, 36, 40), (2, 5, 5)],
        ),
        (Box(-1, 1, (6, 7)), False, [(1, 6, 7)]),
        (Box(-1, 1, (3, 3, 2)), False, [(2, 3, 3)]),
    ],
)
def test_images_of_any_size_are_found_and_fitted(observation, auto, planes):
    assert bool(fitted(observation).images) == auto
    spaces = fitted(observation, "network=cnn")
    net = build_network(NetworkConfig("cnn", units=(8,)), spaces.obs_shape, 2, "network")
    assert [image.planes for image in net.encoder.images] == planes
    assert all(image.linear.in_features <= 6400 for image in net.encoder.images)
    assert net(torch.tensor(spaces.encode_obs(observation.sample())[None])).shape == (1, 2)


def test_an_image_is_scaled_by_its_bounds_and_the_rest_follows_it():
    observation = Dict(a=Discrete(2), b=picture(5, 6, 3), c=Box(-4, 12, (2, 5, 5)), d=Box(0, 9, (2,)), seed=0)
    spaces, obs = fitted(observation), observation.sample()
    encoder = build_network(NetworkConfig("cnn", image_features=4), spaces.obs_shape, 2, "network").encoder
    given = []
    for image in encoder.images:
        image.convolutions[0].register_forward_pre_hook(lambda _, inputs: given.append(inputs[0][0]))
    encoded = torch.tensor(spaces.encode_obs(obs))
    features = encoder(encoded[None])[0]
    assert_close(given, [torch.tensor(obs["b"]).permute(2, 0, 1) / 255, (torch.tensor(obs["c"]) + 4) / 16])
    assert_close(features[8:], encoded[[0, 1, -2, -1]])


def test_a_shift_is_a_crop_of_the_image_with_its_edges_repeated():
    x, shift = torch.rand(50, 2, 6, 7, generator=torch.Generator().manual_seed(0)), RandomShift(2)
    offsets = torch.tensor([[i % 5, i // 5 % 5] for i in range(50)])
    with updating(lambda kind, shape: ((offsets.T + 0.5) / 5).view(shape)):
        moved = shift(x)
    padded = F.pad(x, (2, 2, 2, 2), "replicate")
    assert_close(moved, torch.stack([padded[i, :, a : a + 6, b : b + 7] for i, (a, b) in enumerate(offsets)]))
    assert shift(x) is x


def test_bytes_beside_a_vector_are_stored_as_bytes_and_read_back_exactly():
    observation = Dict(a=Box(-9, 9, (3,)), b=picture(2, 40, 40, 3), c=Box(0, 1, (6, 6, 2), bool), seed=0)
    spaces, rows = fitted(observation), np.arange(4)
    store, seen = make_store(4, spaces), np.stack([spaces.encode_obs(observation.sample()) for _ in range(7)])
    for step in range(6):
        store.write(slice(step % 4, step % 4 + 1), range(1), seen[[step]], seen[[step + 1]])
    restored, out = make_store(4, spaces), np.zeros((2, 4, *spaces.obs_shape), np.float32)
    restored.load_state_dict(store.state_dict(4))
    restored.read(rows, rows, *out)
    np.testing.assert_array_equal(out, [seen[[4, 5, 2, 3]], seen[[5, 6, 3, 4]]])
    assert store_bytes(10_000, spaces, 1) < store_bytes(10_000, fitted(observation, "network=mlp"), 1) / 7


@pytest.mark.parametrize("kind", ["sac", "awac", "iql"])
def test_only_the_critics_loss_trains_the_shared_encoder(kind):
    spaces = Spaces(picture(2, 12, 12), Box(-1, 1, (2,)))
    agent = make_agent({"kind": kind}, spaces, network={"kind": "auto", "units": [8]})
    encoder = list(agent.shared_encoder.parameters())
    for phase in agent.phases():
        loss = phase.loss(make_batch(spaces), make_noise(agent.update_noise(), 16)).value
        reached = [grad is not None for grad in torch.autograd.grad(loss, encoder, allow_unused=True)]
        stepped = [any(p is q for group in phase.groups for q in group.parameters) for p in encoder]
        assert reached == stepped == [phase.name == "critic"] * len(encoder)


class Dot(gym.Env):
    """Pays minus the distance from the action to a dot's place, which is -0.5 on average for an action of 0.

    In a dictionary, `sign` turns the answer round, so that both parts are needed.
    """

    def __init__(self, beside=False, discrete=False):
        self.beside, self.discrete = beside, discrete
        image = picture(16, 16, 3)
        self.observation_space = Dict(image=image, sign=Discrete(2), note=Text(9)) if beside else image
        self.action_space = Discrete(3) if discrete else Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, column, sign = (
            self.np_random.integers(2, 11),
            self.np_random.integers(1, 13),
            self.np_random.integers(2),
        )
        image = np.zeros((16, 16, 3), np.uint8)
        image[row : row + 3, column : column + 3] = 255
        self.answer = (column - 6.5) / 6 * (-1 if self.beside and sign else 1)
        self.obs = {"image": image, "sign": sign, "note": "hello"} if self.beside else image
        return self.obs, {}

    def step(self, action):
        return self.obs, -abs((action - 1 if self.discrete else action[0]) - self.answer), True, False, {}


gym.register("Dot-v0", Dot)
DOT = f"env.id={__name__}:Dot-v0"
QUICK = "network.units=[32] network.image_features=16 trainer.eval_interval=null logger=none"
QUICK += " evaluation.episodes=50"


@pytest.mark.slow
def test_sac_learns_from_pixels(tmp_path):
    settings = (
        "agent=sac agent.batch_size=32 trainer.max_opts=800 trainer.warmup_period=300 network.random_shift=1"
    )
    settings += " optimizer.lr=0.003 agent.ent_coef_mode.kind=fix agent.ent_coef_mode.alpha=0.02 compile=true"
    assert border_hydra.train(f"{settings} {QUICK} {DOT} device=cpu hydra.run.dir={tmp_path}").score > -0.2


@pytest.mark.slow
def test_ppo_learns_from_an_image_and_a_vector_together(tmp_path, caplog):
    settings = "agent=ppo trainer.opt_interval=256 trainer.max_opts=30 agent.n_epochs=4 optimizer.lr=0.005"
    settings += " agent.log_std_init=-1 env.kwargs.beside=true compile=true"
    assert border_hydra.train(f"{settings} {QUICK} {DOT} device=cpu hydra.run.dir={tmp_path}").score > -0.25
    assert caplog.text.count("is not shown observation['note'], which is text") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        ("agent=sac", "env.kwargs={beside:true}", "n_seeds=2", "compile=true"),
        ("agent=sac", "env.kwargs={discrete:true}"),
        ("agent=iqn", "env.kwargs={discrete:true,beside:true}", "env.normalize_obs=true"),
        (*PPO, "network.memory=lstm", "agent.sequence_length=2"),
    ],
    ids=["sac-packed", "discrete-sac", "iqn", "ppo-memory"],
)
def test_a_run_resumes_exactly_and_exports(given, tmp_path):
    given += (
        DOT,
        "network.random_shift=2",
        "network.image_features=4",
        "trainer.max_opts=8",
        "trainer.eval_interval=4",
    )
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 5)], *given)
    assert cut == whole
    run = next((tmp_path / "whole").glob("seed-0"), tmp_path / "whole")
    for form, status in (("numpy", 0), ("onnx", 0), ("border", 2)):
        assert main(["export", str(run), "--trust", f"--format={form}", f"--out={tmp_path / form}"]) == status
    obs = border_hydra.make_env(run, trust=True).reset(seed=0)[0]
    exported = runpy.run_path(str(tmp_path / "numpy/policy.py"))["Policy"]()
    np.testing.assert_allclose(exported(obs), border_hydra.load_policy(run, trust=True)(obs), atol=1e-5)


def test_a_stacked_pack_shifts_as_a_single_run_does(tmp_path, stacking):
    given = ("agent=sac", DOT, "network.random_shift=2", "trainer.max_opts=2")
    runs = (
        train(tmp_path / "one", *given).run_dir,
        train(tmp_path / "pack", *given, "n_seeds=2").run_dir / "seed-0",
    )
    found = [border_hydra.load_policy(run, "last", trust=True)(Dot().reset(seed=0)[0]) for run in runs]
    np.testing.assert_allclose(*found, atol=1e-4)


def test_an_offline_agent_learns_from_collected_images(tmp_path):
    task = DOT, "env.kwargs.beside=true"
    train(tmp_path / "run", "agent=sac", *task, "trainer.max_opts=1")
    assert (
        main(["collect", str(tmp_path / "run"), "--trust", "--steps=20", f"--out={tmp_path / 'data'}"]) == 0
    )
    result = train(
        tmp_path / "iql", "agent=iql", *task, f"dataset.source={tmp_path / 'data'}", "trainer.max_opts=2"
    )
    assert (result.run_dir / "last/encoder.pt").exists()


def test_settings_for_images_are_not_ignored_without_any(tmp_path, caplog):
    with pytest.raises(InputError, match=r"network=cnn finds no image.*Try network=mlp"):
        train(tmp_path / "refused", "network=cnn")
    train(tmp_path / "run", "network.random_shift=4", "trainer.max_opts=1")
    assert "network.random_shift has no effect" in caplog.text


@pytest.mark.parametrize("other", ["kind=mlp", "_target_=torch.nn.Linear"])
def test_a_grid_stays_flat_for_all_networks_if_one_needs_it_so(other):
    assert not fitted(Box(0, 1, (2, 6, 7)), "agent=ppo", f"+agent.value_config.{other}").images


def test_statistics_take_the_place_of_an_images_bounds():
    (image,) = fitted(Box(0, 9, (2, 6, 7))).replace(standardized=True).images
    assert (image.low.max(), image.high.min()) == (0, 1)
