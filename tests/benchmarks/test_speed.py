"""What the speed benchmark runs, and its arithmetic. Nothing here asserts a time."""

import json
import subprocess
from pathlib import Path

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

import border_hydra
from benchmarks import peers
from benchmarks.speed import first_job, launches, tables, time_mm
from benchmarks.speed.__main__ import parse_options
from benchmarks.speed.contender import Figures, environment
from benchmarks.speed.overrides import overrides
from benchmarks.speed.workloads import WORKLOADS


class WideProducts(TorchDispatchMode):
    """Counts the products of batch × width × width, in any order."""

    def __init__(self, workload):
        super().__init__()
        self.sizes, self.count = sorted([workload.batch_size, workload.width, workload.width]), 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket.__name__ in ("mm", "addmm", "bmm", "baddbmm"):
            left, right = args[-2:]
            if sorted([*left.shape[-2:], right.shape[-1]]) == self.sizes:
                self.count += left.shape[:-2].numel()
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["sac-small", "dqn-cartpole"])
def test_the_products_alone_are_as_many_as_a_real_update_makes(name, tmp_path):
    workload = WORKLOADS[name]
    with WideProducts(workload) as alone:
        time_mm.build(workload)()
    counts = []
    for opts in (1, 2):  # the difference leaves out whatever a run does once
        words = [word for word in overrides(workload, opts, tmp_path) if not word.startswith("logger.")]
        words += ["logger=none", "compile=false", "trainer.warmup_period=130"]
        with WideProducts(workload) as real:
            border_hydra.train([*words, f"hydra.run.dir='{tmp_path / str(opts)}'"])
        counts.append(real.count)
    assert counts[1] - counts[0] == alone.count > 0


def test_the_fastest_peer_comes_first_and_the_products_are_no_peer():
    times = {"sb3": [9, 8, 1], "rltools": [0.5], "rejax": [0.6], "products": [0.2], "compiled": [0.4]}
    text = tables.render({"w": {name: Figures(step_ms=ms) for name, ms in times.items()}})
    assert "| w | **RLtools** | **1.25×** |\n| w | rejax | 1.50× |\n| w | SB3 | 20.00× |\n\n" in text
    assert "products alone:\n\n| workload | compiled |\n| --- | --- |\n| w | 2.00 |" in text


def test_without_peers_or_products_the_speed_up_is_over_eager():
    text = tables.render({"w": {"eager": Figures(step_ms=[3]), "packed": Figures(step_ms=[2])}})
    assert "| w | eager | 1.00× | 1.50× |" in text
    assert "products" not in text


def test_a_cold_launch_finds_every_cache_empty_and_the_warm_one_finds_what_it_left(tmp_path, monkeypatch):
    seen = []

    def run(command, env, **_):
        names = ("BORDER_HYDRA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")
        files = [Path(env[name]) / name for name in names]
        seen.append(("compile=True" in command, sum(file.exists() for file in files)))
        for file in files:
            file.touch()
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", run)
    launches.time_launches(2, True, tmp_path)
    assert seen == [(True, 0), (True, 3), (False, 3)] * 2
    monkeypatch.setenv("BORDER_HYDRA_CACHE_DIR", "usual")
    assert environment(None)["BORDER_HYDRA_CACHE_DIR"] == "usual"


def test_launches_are_compared_by_their_medians():
    text = launches.render({launches.EAGER: [10, 8, 30], launches.WARM: [11, 12, 13]})
    assert "| compiled, warm cache | 12.0 (11.0–13.0) | 1.20 |" in text


@pytest.mark.slow
def test_a_sweep_is_stopped_in_its_first_job(tmp_path):
    first_job.seconds_to_first_job(["optimizer.lr=1e-4,2e-4", "seed=0,1"], tmp_path / "sweep")
    assert json.loads((tmp_path / "sweep/jobs/0.json").read_text())["status"] == "interrupted"
    assert not (tmp_path / "sweep/1/config.yaml").exists()


def test_a_refused_sweep_gives_no_figure(tmp_path):
    with pytest.raises(SystemExit, match="status 2"):
        first_job.seconds_to_first_job(["optimizer.lr=-1,1"], tmp_path / "sweep")


@pytest.mark.parametrize(
    ("words", "workloads", "start_up"),
    [
        ("", 9, ["launch", "first-job"]),
        ("--workloads sac-small", 1, []),
        ("--contenders compiled", 9, []),
        ("--workloads --start-up launch", 0, ["launch"]),
    ],
)
def test_a_subset_leaves_out_the_start_ups_unless_they_are_named(words, workloads, start_up):
    options = parse_options(words.split())
    assert (len(options.workloads), list(options.start_up)) == (workloads, start_up)


@pytest.mark.parametrize(("peer", "first"), [("sbx", ["torch"]), ("rltools", []), ("rejax", [])])
def test_a_peer_is_installed_once_and_with_pytorch_only_if_it_pins_it(peer, first, tmp_path, monkeypatch):
    installed = []

    def run(command, **_):
        if "venv" in command:
            command[-1].mkdir()
        else:
            installed.append(command[5].partition("==")[0])

    monkeypatch.setattr(peers, "ROOT", tmp_path)
    monkeypatch.setattr(subprocess, "run", run)
    assert peers.install(peer) == peers.install(peer)
    assert installed == [*first, "-r"]
