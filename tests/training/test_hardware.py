"""The arithmetic that a run asks of a GPU, and resuming on another one."""

import json

import pytest
import pytorch_lightning as pl
import torch

import border_hydra
from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.config.yaml_file import dump_yaml, read_yaml
from border_hydra.jobs.train import resume_run
from border_hydra.training.hardware import choose_compile, repeatable_torch, wanted_device
from tests.agents.helpers import CONTINUOUS
from tests.training.tiny import DQN, UNSCALED, as_format_1, outcome, overrides, summary, train

cudnn = torch.backends.cudnn
SEEN = []
WATCH = f"callbacks.watch._target_={__name__}.Watch"


def precisions():
    return cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision


class Watch(pl.Callback):
    def on_train_start(self, trainer, module):
        SEEN.append((cudnn.allow_tf32, *precisions()))


@pytest.fixture(autouse=True)
def _pytorchs_default():
    SEEN.clear()
    yield
    cudnn.allow_tf32 = True


FLOAT32, TF32 = (False, "ieee", "ieee"), (True, "tf32", "tf32")


def test_a_run_is_in_float32_unless_it_allows_tf32(tmp_path):
    train(tmp_path / "default", *DQN, WATCH)
    assert (cudnn.allow_tf32, *precisions()) == TF32
    train(tmp_path / "allowed", *DQN, WATCH, "cudnn_tf32=true")
    assert SEEN == [FLOAT32, TF32]


def test_a_program_that_uses_pytorchs_newer_switches_gets_them_back():
    cudnn.conv.fp32_precision = "ieee"
    with repeatable_torch(1):
        assert (cudnn.allow_tf32, *precisions()) == FLOAT32
    assert precisions() == ("ieee", "tf32")


def test_a_run_from_before_the_key_goes_on_in_tf32(tmp_path):
    run = tmp_path / "run"
    train(run, *DQN, *UNSCALED, WATCH, "trainer.max_opts=4")
    as_format_1(run)
    stored = read_yaml(run / "config.yaml")
    del stored["cudnn_tf32"]
    (run / "config.yaml").write_text(dump_yaml(stored))
    resume_run(run, ["trainer.max_opts=8"], trust=True)
    again = overrides(*DQN, WATCH, "trainer.max_opts=12", f"hydra.run.dir={run}")
    with border_hydra.build(again, resume=True) as built:
        built.fit()
    assert SEEN == [FLOAT32, TF32, TF32]


@pytest.mark.parametrize(("before", "reasons"), [("cpu:1", []), ("cuda:0", ["its device changed"])])
def test_only_another_kind_of_device_makes_a_resume_inexact(before, reasons, tmp_path):
    train(tmp_path, *DQN, "trainer.max_opts=4")
    (tmp_path / "summary.json").write_text(json.dumps(summary(tmp_path) | {"device": before}))
    resume_run(tmp_path, ["trainer.max_opts=8"])
    assert [each["reason"] for each in summary(tmp_path)["inexact_resumes"]] == reasons


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_convolution_keeps_the_bits_that_tf32_drops():
    images = torch.full((8, 64, 16, 16), 1 + 2**-12, device="cuda:0")  # TF32 has 10 bits after the point
    with repeatable_torch(1):
        sums = torch.nn.functional.conv2d(images, torch.ones(64, 64, 4, 4, device="cuda:0"))
    torch.testing.assert_close(sums, torch.full_like(sums, 1024.25), rtol=0, atol=0.02)


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs of one model")
def test_a_run_goes_on_exactly_on_another_gpu(tmp_path):
    train(tmp_path / "whole", *DQN, "device=cuda:0")
    train(tmp_path / "moved", *DQN, "device=cuda:0", "trainer.max_opts=36")
    resume_run(tmp_path / "moved", ["device=cuda:1", "trainer.max_opts=40"])
    assert summary(tmp_path / "moved")["inexact_resumes"] == []
    assert outcome(tmp_path / "moved") == outcome(tmp_path / "whole")


@pytest.mark.parametrize(
    ("opts", "members", "way"),
    [(1999, 1, False), (2000, 1, "native"), (125, 16, "native"), (5000, 3, "auto")],
)
def test_auto_compiles_when_that_pays(opts, members, way):
    config = resolve({"agent": {"kind": "dqn"}, "env": {"id": "CartPole-v1"}, "trainer": {"max_opts": opts}})
    assert choose_compile(config, members, {}) == way


@pytest.mark.parametrize(("opts", "way"), [(124, False), (125, "native")])
def test_an_update_of_a_large_batch_counts_as_several(opts, way):
    agent = {"kind": "dqn", "batch_size": 4096}
    config = resolve({"agent": agent, "env": {"id": "CartPole-v1"}, "trainer": {"max_opts": opts}})
    assert choose_compile(config, 1, {}) == way


def test_a_compiled_member_ends_as_its_run_alone_does(tmp_path):
    given = (*DQN, "compile=true", "buffer.n_step=3")
    train(tmp_path / "pack", *given, "n_seeds=3")
    train(tmp_path / "alone", *given, "seed=2")
    assert summary(tmp_path / "alone")["compiler"] == "native"
    assert outcome(tmp_path / "alone")["last"] == outcome(tmp_path / "pack/seed-2")["last"]


def test_a_run_that_had_not_begun_chooses_its_way_again():
    config = resolve({"agent": {"kind": "dqn"}, "env": {"id": "CartPole-v1"}, "trainer": {"max_opts": 2000}})
    assert choose_compile(config, 1, {"compiled": False, "opt_steps": 0, "env_steps": 0}) == "native"
    assert choose_compile(config, 1, {"compiled": False, "opt_steps": 0, "env_steps": 5}) is False


@pytest.mark.parametrize(
    ("given", "members", "wanted"),
    [
        ("experiment=sac_pendulum", 1, "cpu"),
        ("experiment=sac_pendulum", 64, "auto"),
        ("experiment=sac_hopper", 1, "auto"),
        ("experiment=sac_hopper trainer.max_opts=5000", 1, "cpu"),
        ("experiment=sac_pendulum device=cuda", 1, "cuda"),
    ],
)
def test_auto_takes_a_gpu_only_for_enough_work(given, members, wanted, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    config = resolve(compose(given.split()))
    assert wanted_device(config, CONTINUOUS, members, {}) == wanted
    if config.device == "auto":  # a resume keeps its own
        assert [wanted_device(config, CONTINUOUS, 1, {"device": d}) for d in ("cpu", "cuda:1")] == [
            "cpu",
            "auto",
        ]


def test_a_short_run_is_compiled_once_it_is_extended(tmp_path):
    train(tmp_path, *DQN, "compile=auto", "trainer.max_opts=5", "trainer.eval_interval=null")
    assert not summary(tmp_path)["compiled"]
    resume_run(tmp_path, ["trainer.max_opts=2005"])
    assert summary(tmp_path)["compiler"] == "native"
