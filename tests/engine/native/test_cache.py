"""When a compiled program is used again, and when it must not be."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from border_hydra.config.parts import OptimizerConfig
from border_hydra.engine.backends.compilers import explain
from border_hydra.engine.backends.native import Unsupported, cache, compile_members
from tests.engine.toy import assert_trains_plainly, toy, unequal_toys

X = torch.tensor([[1.0, -2.0, 3.0]])
SETTINGS = {"factor": 2.0}


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    """An empty cache, and a compiler that counts what it builds."""
    counted, compiler = tmp_path / "builds", tmp_path / "counting g++"
    counted.touch()
    compiler.write_text(
        f'#!/bin/sh\ncase "$*" in *-shared*) echo >> "{counted}"; sleep ${{SLOW:-0}};; esac\nexec g++ "$@"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", f"'{compiler}'")
    monkeypatch.setenv("BORDER_HYDRA_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: len(counted.read_text())


def result(function):
    return compile_members(lambda x: {"y": function(x)}, X.clone())()["y"][0].tolist()


def entries():
    return sorted(cache.folder().glob("*.program"))


def start(code, **variables):
    command = [sys.executable, "-c", f"from tests.engine.native.test_cache import *\n{code}"]
    env = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[3], env=env, stdout=subprocess.PIPE, text=True
    )


def test_one_program_serves_any_seed_rate_scalar_and_size_of_pack(builds):
    assert_trains_plainly(lambda: unequal_toys(actor_every=1), compile=True)
    built = builds()
    other = OptimizerConfig("adamw", 0.002, eps=1e-3, schedule="linear", schedule_opts=2, max_grad_norm=3.0)
    assert_trains_plainly(lambda: [toy(7, actor_every=1, optimizer=other, tau=0.3)], compile=True)
    assert builds() == built > 0


def test_whatever_the_code_reads_is_part_of_the_name(monkeypatch, builds):
    def scaled(x):
        return x * SETTINGS["factor"] + torch.tensor([float(os.environ.get("SHIFT", 0))])

    assert result(scaled) == [2, -4, 6]
    monkeypatch.setitem(SETTINGS, "factor", 3.0)
    assert result(scaled) == [3, -6, 9]
    monkeypatch.setenv("SHIFT", "1")
    assert result(scaled) == result(scaled) == [4, -5, 10]
    assert builds() == 3


def test_so_is_the_way_that_results_flow_and_gradients_too():
    def gradient(cut):
        def function(x):
            x = x.detach().requires_grad_()
            return torch.autograd.grad((x * cut(x)).sum(), x)[0]

        return function

    assert result(lambda x: x.abs() - x.neg()) == [2, 0, 6]
    assert result(lambda x: x.abs().sub(x.neg()).mul(1)[:, 1:]) == [0, 6]
    assert result(lambda x: (lambda a, b: b - a)(x.abs(), x.neg())) == [-2, 0, -6]
    assert result(gradient(lambda x: x)) == [2, -4, 6]
    assert result(gradient(torch.detach)) == [1, -2, 3]


def test_code_that_looks_at_values_never_gets_the_program_of_code_that_did_not():
    assert result(lambda x: x * 2) == [2, -4, 6]
    with pytest.raises(Exception) as caught:
        result(lambda x: x * 2 if x.tolist()[0][0] > 0 else x)
    assert "reads a tensor's value" in explain(caught.value)


def test_a_tensor_whose_values_the_key_cannot_see_is_never_kept():
    with pytest.raises(Unsupported, match="raw memory"):
        result(lambda x: x * torch.frombuffer(np.float32([2]), dtype=torch.float32))
    assert entries() == []


def test_another_compiler_or_processor_builds_anew(monkeypatch, builds):
    result(torch.neg)
    monkeypatch.setenv("CXX", os.environ["CXX"] + " -DOTHER_INSTRUCTIONS")
    assert result(torch.neg) == [-1, 2, -3]
    assert builds() == 2


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another's"])
def test_a_damaged_entry_is_built_again(damage, builds):
    result(torch.neg)
    (entry,) = entries()
    result(torch.abs)
    (other,) = set(entries()) - {entry}
    good = entry.read_bytes()
    flipped = good[:5000] + bytes([good[5000] ^ 1]) + good[5001:]
    entry.write_bytes(
        {"empty": b"", "cut": good[:-9], "flipped": flipped, "another's": other.read_bytes()}[damage]
    )
    assert result(torch.neg) == result(torch.neg) == [-1, 2, -3]
    assert builds() == 3


@pytest.mark.slow
def test_ctrl_c_does_not_reach_the_compiler(builds):
    code = "signal.signal(signal.SIGINT, lambda *_: None); os.setpgrp(); print(result(torch.neg))"
    job = start(code, SLOW="1")
    while not builds() and job.poll() is None:
        time.sleep(0.02)
    os.killpg(job.pid, signal.SIGINT)
    assert (job.communicate()[0], builds()) == ("[-1.0, 2.0, -3.0]\n", 1)


def test_a_running_program_outlives_its_entry():
    program = compile_members(lambda x: {"y": -x}, X)
    entries()[0].write_bytes(b"")
    assert program()["y"].tolist() == [[-1, 2, -3]]


def test_the_least_recently_used_make_room(monkeypatch, builds):
    result(torch.neg)
    monkeypatch.setattr(cache, "LIMIT_BYTES", 2.5 * entries()[0].stat().st_size)
    (stranger := cache.folder() / "notes.txt").write_bytes(bytes(10**6))
    for function in (torch.abs, torch.neg, torch.relu, torch.neg):
        result(function)
    assert (len(entries()), builds(), stranger.exists()) == (2, 3, True)


def test_a_cache_that_cannot_be_written_is_a_warning(tmp_path, caplog):
    (tmp_path / "cache").write_text("a file")
    assert result(torch.neg) == [-1, 2, -3]
    assert "BORDER_HYDRA_CACHE_DIR" in caplog.text


@pytest.mark.slow
def test_parallel_jobs_share_one_build_and_the_others_do_not_import_the_compiler(builds):
    code = "print(result(torch.neg), any(m.endswith(('native.trace', '.compile_fx')) for m in sys.modules))"
    jobs = [start(code, SLOW="3") for _ in range(2)]
    said = sorted(job.communicate()[0] for job in jobs)
    assert said == ["[-1.0, 2.0, -3.0] False\n", "[-1.0, 2.0, -3.0] True\n"]
    assert builds() == 1
