"""A sweep's jobs share the work of composing. Each must come out as if Hydra had composed it alone."""

from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

from border_hydra.config.compose.composer import compose, hydra_app, raw_for_folder
from border_hydra.config.compose.hydra_private import StockLoader
from border_hydra.config.compose.raw import as_written, resolving
from border_hydra.config.paths import pin_paths
from border_hydra.config.yaml_file import dump_yaml
from border_hydra.errors import InputError
from border_hydra.runs.migrate import stamped
from border_hydra.sweeps.grid import grid, parse_sweep
from border_hydra.sweeps.multirun import open_sweep

pytestmark = pytest.mark.usefixtures("own_imports")

FILES = {
    "own/experiment/wide.yaml": "vars: {width: 4}\nnetwork: {units: ['${vars.width}', 2]}\n",
    "own/experiment/named.yaml": "vars: {line: '${hydra:overrides.task.0}'}\n",
    "own/experiment/plain.yaml": "buffer: {n_step: 2}\n",
    "own/experiment/borrows.yaml": "# @package _global_\ndefaults: [/extra: one]\n",
    "own/optimizer/slow.yaml": "kind: adamw\nlr: 1e-5\nweight_decay: 0.01\n",
    "path/extra/one.yaml": "# @package vars\nextra: 1\n",
    "fold1.npz": "",
}
FROM_CONF = [
    "seed=range(3) optimizer.lr=1e-3,2e-3",
    "seed=1,2 agent=dqn,iqn optimizer=adam,slow",
    "seed=1,2,3 dataset.source=fold${seed}.npz agent=bc",
    "seed=1,2,3 logger.name=job${hydra:job.num}",
    "seed=1,2 experiment=named vars.folder=${hydra:runtime.output_dir}",
    "experiment=wide,plain vars.width=8,16",
    "vars.a=1,2 seed='${oc.decode:1${vars.a}}'",
    "seed=1,2,3 hydra.sweep.subdir=s${seed}",
    "seed=1,2,3 hydra.sweep.dir=out/s${seed}",
    "seed=1,2 hydra.job.env_set.PORT=50${seed} vars.port=${oc.env:PORT}",
    "seed=1,2 hydra.job.env_set.PORT=50${seed}",
    "trainer.max_env_steps=5000,0,6000,null,7e3",
    "trainer.max_env_steps=0,5000,6000",
    "optimizer.kind=adamw,adam optimizer.lr=1,0.5,2",
    "network.units=[4],[4,4] network.units.0=5,6",
    "network.units=[4,5,6] network.units.1=5,7 ~network.units.0",
    "vars.a=1,2 vars={a:1}",
    "vars={a:1,b:2},{a:3} vars.a=1,2",
    "vars.a=1 ~vars.a seed=1,2",
    "vars.a=1,true,2,2.0,x logger.name=1,2",
    "agent.explorer=softmax,epsilon_greedy seed=1,2",
    "hydra.searchpath=[file://path] experiment=borrows ~extra seed=1,2",
    "+typed@vars=rates vars.rate=1,2,0.5,0.25",
]
FROM_SAVED = [
    "seed=1,2 optimizer=adam,slow",
    "agent=dqn,iqn optimizer.lr=0.1,0.2",
    "logger.name=${logger.name}-a,${logger.name}-b seed=1,2",
    "optimizer._target_=null,torch.optim.SGD seed=1,2",
]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    @dataclass
    class Rates:
        rate: float = 1.0

    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    Plugins.instance()  # they fill the store when they are first asked for
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("rates", Rates, "typed")


def lines_of(sweep):
    return grid(parse_sweep({}, as_written(sweep.cfg.hydra.overrides.task), sweep.context.config_loader))


def alone(master, overrides, saved=None):
    """Hydra's own way to a job's config, by a loader that has composed nothing else."""
    with hydra_app([Path("own")], saved) as hydra:
        loader = hydra.config_loader
        return StockLoader.load_sweep_config(loader, master, overrides), loader.set_by_user


@pytest.mark.slow
@pytest.mark.parametrize("command", FROM_CONF + FROM_SAVED)
def test_each_job_is_recorded_as_its_own_composition_gives(command):
    saved = compose(["logger.name=old"]) if command in FROM_SAVED else None
    with open_sweep(["hydra.sweep.dir=out", *command.split()], [Path("own")], saved) as sweep:
        composed = [sweep.compose(line, number) for number, line in enumerate(lines_of(sweep))]
        jobs = sweep.add(composed)
        assert len(jobs) > 1
        for job, ours in zip(jobs, composed, strict=True):
            cfg, set_by_user = alone(sweep.cfg, list(job.overrides), saved)
            cfg.hydra.job.num = cfg.hydra.job.id = job.number
            with resolving(cfg):
                folder = Path(cfg.hydra.sweep.dir, str(cfg.hydra.sweep.subdir)).resolve()
                variables = dict(cfg.hydra.job.env_set)
            assert sweep.folder.config_file(job).read_text() == dump_yaml(
                stamped(pin_paths(raw_for_folder(cfg, folder)))
            )
            assert sweep.folder.run_dir(job) == folder
            assert ours.process_key == repr(variables or None)
            assert ours.set_by_user == set_by_user


@pytest.mark.slow
@pytest.mark.parametrize(
    "last", ["hydra.job.chdir=true", "hydra={sweep:{subdir:last}}", "hydra.sweep={subdir:last}"]
)
def test_a_launcher_gets_all_that_hydras_own_way_gives(last):
    with open_sweep(["agent=dqn,iqn", "seed=1,2", "hydra.sweep.dir=out"], [Path("own")]) as sweep:
        for number, line in enumerate(lines_of(sweep)):
            overrides = [*line, f"hydra.sweep.subdir=j{number}", last]
            ours = sweep.context.config_loader.load_sweep_config(sweep.cfg, overrides)
            theirs, _ = alone(sweep.cfg, overrides)
            assert OmegaConf.to_yaml(ours) == OmegaConf.to_yaml(theirs)
            assert OmegaConf.get_cache(ours) == OmegaConf.get_cache(theirs)
            assert OmegaConf.is_struct(ours)
            assert OmegaConf.get_type(ours.hydra.job) is OmegaConf.get_type(theirs.hydra.job)


def test_files_are_merged_once_for_each_choice_of_options(monkeypatch):
    with open_sweep(["agent=dqn,iqn", "seed=range(20)", "logger.name=s${seed}"], []) as sweep:
        loader, merges = sweep.context.config_loader, []
        size = len(cloudpickle.dumps(loader))
        with monkeypatch.context() as patch:
            arrange = type(loader).arrange
            patch.setattr(type(loader), "arrange", lambda *given: merges.append(1) or arrange(*given))
            for number, line in enumerate(lines_of(sweep)):
                sweep.compose(line, number)
        assert len(merges) == 2
        assert len(cloudpickle.dumps(loader)) < size + 1000  # as it travels to a worker with each job


def test_a_value_that_a_structured_config_rejects_is_refused_in_a_later_job():
    with open_sweep(["+typed@vars=rates", "vars.rate=0.5,0.25,fast"], []) as sweep:
        *good, bad = lines_of(sweep)
        assert [sweep.compose(line, 0).raw["vars"] for line in good] == [{"rate": 0.5}, {"rate": 0.25}]
        with pytest.raises(InputError, match="rate=fast"):
            sweep.compose(bad, 2)


def test_each_job_reads_the_clock_for_itself_except_in_the_patterns_of_the_sweeps_folder():
    with open_sweep([], []) as sweep:
        stamps = ["vars.own=${now:%S.%f}", "vars.shared=${now:%H-%M-%S_%f}"]
        jobs = [sweep.compose([*stamps, f"seed={n + 1}"], n) for n in range(3)]
        assert len({job.raw["vars"]["own"] for job in jobs}) == 3
        assert {job.raw["vars"]["shared"] for job in jobs} == {jobs[0].root.name}


def test_jobs_of_a_later_batch_are_in_the_folder_that_the_first_made():
    with open_sweep([], []) as sweep:
        jobs = [job for n in range(3) for job in sweep.add([sweep.compose([f"seed={n + 1}"], n)])]
        assert [sweep.folder.run_dir(job) for job in jobs] == [sweep.folder.path / name for name in "012"]
