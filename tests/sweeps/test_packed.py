import copy
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load

from border_hydra.config.compose.composer import compose
from border_hydra.jobs.train import Job, member_bytes
from border_hydra.sweeps.launch.packing import WORKER_BYTES, plan_packs
from tests.sweeps.helpers import TINY, USER, all_weights, command, fault, resume, statuses, summary, sweep

PLENTY = 2**40
PACKED = "hydra/launcher=packed"


@pytest.fixture(scope="module")
def raw():
    return compose(TINY)


def jobs(raw, *changes):
    raws = [copy.deepcopy(raw) | {"seed": number} for number in range(len(changes))]
    for own, change in zip(raws, changes, strict=True):
        for key, value in change.items():
            own[key] = own[key] | value if isinstance(value, dict) else value
    return {number: Job(own, Path()) for number, own in enumerate(raws)}


def test_seeds_and_scalars_share_a_pack_and_shapes_do_not(raw):
    changes = [
        {},
        {"network": {"units": [4]}},
        {"optimizer": {"lr": 0.5}},
        {"n_seeds": 2},
        {"n_seeds": 2},
        {},
    ]
    assert plan_packs(jobs(raw, *changes), 1, PLENTY, None) == [(0, 2, 5), (1,), (3,), (4,)]


def test_packs_are_cut_to_fill_the_cores_and_fit_the_memory(raw):
    six = jobs(raw, *[{}] * 6)
    assert plan_packs(six, 2, PLENTY, None) == [(0, 1, 2), (3, 4, 5)]
    assert plan_packs(six, 64, PLENTY, None) == [(number,) for number in range(6)]
    assert plan_packs(six, 1, PLENTY, 4) == [(0, 1, 2), (3, 4, 5)]
    room_for_two_each = 2 * (WORKER_BYTES + 2 * member_bytes(raw))
    assert plan_packs(six, 2, room_for_two_each, None) == [(0, 1), (2, 3), (4, 5)]
    assert plan_packs(six, 2, 0, None) == [(number,) for number in range(6)]


@pytest.mark.slow
def test_a_packed_sweep_agrees_with_runs_alone_and_outlives_a_diverging_member(unbroken, tmp_path, capsys):
    overrides = ["optimizer.lr=1e-3,1e30", "seed=0,1", PACKED, "hydra.launcher.n_jobs=1"]
    assert sweep(tmp_path, *overrides, f"--config-dir={USER}") == 1
    assert summary(tmp_path / "0")["config_dirs"] == [str(USER.resolve())]  # where `--trust` will look
    assert statuses(tmp_path, 4) == ["finished", "finished", "failed", "failed"]
    assert "2 finished, 2 failed" in capsys.readouterr().out
    packs = [summary(tmp_path / str(number))["pack"] for number in range(4)]
    assert [(pack["size"], pack["index"]) for pack in packs] == [(4, 0), (4, 1), (4, 2), (4, 3)]
    for packed, alone in zip(all_weights(tmp_path, 2), unbroken, strict=False):
        for file in alone:
            for name, tensor in load(alone[file]).items():
                np.testing.assert_allclose(load(packed[file])[name], tensor, atol=1e-4)


@pytest.mark.slow
def test_a_signal_reaches_the_packs_and_they_resume_as_they_were(tmp_path):
    overrides = ["seed=0,1,2,3", PACKED, "hydra.launcher.n_jobs=1", "hydra.launcher.max_pack_size=2"]
    assert sweep(tmp_path / "whole", *overrides) == 0
    stop = fault(tmp_path / "marker", "SIGTERM", "parent")
    result = command("-m", *TINY, *overrides, *stop, "hydra.sweep.dir=cut", cwd=tmp_path)
    assert result.returncode == 143, result.stderr
    assert statuses(tmp_path / "cut", 4) == ["interrupted", "interrupted", None, None]

    assert resume(tmp_path / "cut", "--trust", "hydra.launcher.n_jobs=2") == 0
    assert all_weights(tmp_path / "cut", 4) == all_weights(tmp_path / "whole", 4)
    assert [summary(tmp_path / "cut" / str(number))["pack"]["size"] for number in range(4)] == [2] * 4


@pytest.mark.slow
def test_a_killed_worker_loses_only_its_own_pack(tmp_path, capsys):
    folder = tmp_path / "sweep"
    overrides = ["seed=0,1,2,3", PACKED, "hydra.launcher.n_jobs=1", "hydra.launcher.max_pack_size=2"]
    assert sweep(folder, *overrides, *fault(tmp_path / "marker", "SIGKILL")) == 1
    assert capsys.readouterr().out.count("its process was killed by SIGKILL") == 2
    assert statuses(folder, 4)[2:] == ["finished", "finished"]
    assert resume(folder, "--trust", "hydra/launcher=basic") == 0
    assert summary(folder / "0")["pack"]["size"] == 2


def test_jobs_whose_actions_have_other_units_share_no_pack():
    keys = {
        Job(
            compose(["agent=sac", f"actor.action_limit.action_scale={scale}", f"optimizer.lr={lr}"]), Path()
        ).pack_key
        for scale in (0.1, 2.0)
        for lr in (0.1, 0.2)
    }
    assert len(keys) == 2
