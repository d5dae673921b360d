"""The user's own `@hydra.main` app, on conf/ and with our launcher and sweeper."""

import os
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
from hydra.core.hydra_config import HydraConfig

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.compose.composer import compose, from_config
from border_hydra.config.resolve import resolve
from border_hydra.config.yaml_file import read_yaml
from border_hydra.errors import InputError
from border_hydra.runs.gpu_assignment import WorkerSlot
from tests.sweeps.helpers import TINY, fault, statuses, summary, weights

APP = """
import os, pathlib, sys
import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

@hydra.main(config_path="pkg://border_hydra.conf", config_name="config", version_base=None)
def main(cfg):
    folder = pathlib.Path(HydraConfig.get().runtime.output_dir)
    {body}

if __name__ == "__main__":
    OmegaConf.register_new_resolver("twice", lambda value: 2 * value)
    main()
"""


@pytest.fixture
def run_app(monkeypatch):
    def run(function, *arguments, config_path="pkg://border_hydra.conf"):
        returned = []

        def task(cfg):
            returned.append(function(cfg))
            return returned[-1]

        monkeypatch.setattr(sys, "argv", ["app", *arguments])
        monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
        hydra.main(config_path=config_path, config_name="config", version_base=None)(task)()
        return returned

    return run


def run_script(body, *arguments):
    Path("app.py").write_text(APP.format(body=body))
    return subprocess.run([sys.executable, "app.py", *arguments], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "",
        "experiment=sac_pendulum optimizer=adamw critic.opt_config.lr=${optimizer.lr}",
        "trainer.max_env_steps=1e4 trainer.eval_env_interval=100 optimizer.kind=adam",
        "optimizer._target_=torch.optim.SGD +optimizer.kwargs.momentum=0.9 optimizer.warmup_opts=5",
        "agent.explorer=softmax optimizer.max_grad_norm=None logger.name=007 env.exclusive=true",
        "agent=bc dataset.source=demo/data-v0 +lightning.max_time=00:00:01:00 +vars.a=3 seed=${vars.a}",
    ],
)
def test_an_app_gets_the_command_lines_config(overrides, run_app):
    ((raw, _),) = run_app(from_config, *overrides.split())
    assert raw == compose(overrides.split())


def test_a_job_of_an_apps_sweep_gets_its_own_interpolated_text(run_app):
    returned = run_app(from_config, "-m", "seed=1,2", "dataset.source=fold${seed}.npz")
    assert [raw["dataset"]["source"] for raw, _ in returned] == ["fold1.npz", "fold2.npz"]


def test_what_the_program_changes_in_its_config_holds(run_app):
    def function(cfg):
        cfg.trainer.max_opts, cfg.dataset.source = 7, "d.npz"
        cfg.optimizer._target_ = "torch.optim.SGD"
        return from_config(cfg, ["seed=5"])[0], cfg.seed

    ((raw, own_seed),) = run_app(function, "trainer.max_env_steps=900")
    assert (raw["trainer"]["max_opts"], raw["trainer"]["max_env_steps"]) == (7, 900)
    assert (raw["env"]["id"], raw["seed"], own_seed) == (None, 5, 0)
    assert resolve(raw).agent.model_config.opt_config._target_ == "torch.optim.SGD"


def test_runs_begun_together_get_new_folders_of_their_own(run_app, tmp_path):
    folders = {run_app(from_config)[0][1] for _ in range(3)}
    assert len(folders) == 3 and set(tmp_path.glob("outputs/*/*")) == folders


def test_a_primary_config_of_the_users_own_trains_the_command_lines_weights(run_app, tmp_path):
    (tmp_path / "config.yaml").write_text(
        "defaults: [border_hydra, _self_, {override agent: sac}, {override env: pendulum}]\n"
        "hydra: {searchpath: ['pkg://border_hydra.conf'], job: {chdir: true}}\n"
        "vars: {rate: 0.01}\noptimizer: {lr: '${vars.rate}'}\n"
    )
    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
    (result,) = run_app(border_hydra.train, *TINY, *quiet, "hydra.run.dir=app", config_path=str(tmp_path))
    line = [*TINY, "agent=sac", "env=pendulum", "optimizer.lr=0.01", "hydra.run.dir=line"]
    assert main([*line, f"--config-dir={tmp_path}"]) == 0  # its config.yaml is not ours
    assert result.run_dir == tmp_path / "app" and weights(result.run_dir) == weights(tmp_path / "line")


def test_relative_inputs_are_those_of_the_directory_that_the_app_began_in(run_app, tmp_path):
    (tmp_path / "d.npz").touch()
    ((raw, _),) = run_app(from_config, "dataset.source=d.npz", "hydra.job.chdir=true")
    assert raw["dataset"]["source"] == str(tmp_path / "d.npz")


def test_the_compose_api_which_forgets_its_overrides(caplog):
    overrides = ["optimizer._target_=torch.optim.SGD", "trainer.max_env_steps=5000"]
    with hydra.initialize_config_module("border_hydra.conf", version_base=None):
        plain, whole = (hydra.compose("config", overrides, return_hydra_config=b) for b in (False, True))
        followed = hydra.compose("config", [*overrides, "trainer.max_opts=null"])
    assert from_config(whole) == from_config(followed) == (compose(overrides), None) and not caplog.text
    with pytest.raises(InputError, match="max_opts=25000 is set beside"):
        from_config(plain)


@pytest.mark.slow
def test_the_sweeper_raises_what_the_function_returns_and_outlives_a_failure(run_app, tmp_path, caplog):
    pytest.importorskip("optuna")

    def function(cfg):
        if HydraConfig.get().job.num == 1:
            raise ValueError("unlucky")
        return -abs(cfg.agent.tau - 0.3)

    space = ["agent.tau=interval(0,1)", "hydra.sweeper.n_trials=14", "hydra.sweeper.n_startup_trials=4"]
    scores = run_app(function, "-m", "hydra/sweeper=optuna", *space, "hydra.sweep.dir=study")
    best = read_yaml(tmp_path / "study/optimization_results.yaml")
    assert len(scores) == 13 and best["best_value"] == max(scores)
    assert best["best_params"]["agent.tau"] == pytest.approx(0.3, abs=0.1)
    assert "Trial 1 failed: ValueError: unlucky" in caplog.text
    with pytest.raises(InputError, match=r"return result\.score"):
        run_app(lambda cfg: "done", "-m", "search=dqn")


@pytest.mark.slow
def test_the_packed_launcher_calls_the_function_for_each_job_in_workers(tmp_path):
    body = (
        "(folder / 'seen').write_text(f'{os.getpid()} {cfg.vars.x} {os.environ[\"PLANET\"]}')\n"
        "    if cfg.seed == 1: sys.exit()\n"
        "    if cfg.seed == 2: os._exit(7)"
    )
    given = ["seed=0,1,2,3", "+vars.x='${twice:${seed}}'", "+hydra.job.env_set.PLANET=p${hydra.job.num}"]
    packed = ["hydra/launcher=packed", "hydra.launcher.n_jobs=2", "hydra.launcher.memory_gb=9"]
    done = run_script(body, "-m", *given, *packed, "hydra.sweep.dir=s")
    seen = [(tmp_path / f"s/{number}/seen").read_text().split() for number in range(4)]
    assert [words[1:] for words in seen] == [["0", "p0"], ["2", "p1"], ["4", "p2"], ["6", "p3"]]
    assert seen[0][0] != seen[1][0]
    assert done.returncode == 1 and "Job 1 failed: SystemExit" in done.stderr
    assert done.stderr.count("not stacked") == 1


@pytest.mark.slow
def test_workers_that_call_the_users_function_each_have_a_slot_for_the_gpus(tmp_path):
    body = (
        "import time; from border_hydra.runs import gpu_assignment\n"
        "    (folder / 'slot').write_text(repr(gpu_assignment.current()))\n"
        "    for _ in range(6000):\n"
        "        if len(list(folder.parent.glob('*/slot'))) < 2: time.sleep(0.05)"
    )
    packed = ["hydra/launcher=packed", "hydra.launcher.n_jobs=2", "hydra.launcher.memory_gb=9"]
    done = run_script(body, "-m", "seed=0,1", "device=cuda:1", *packed, "hydra.sweep.dir=s")
    assert done.returncode == 0, done.stderr
    found = sorted(file.read_text() for file in tmp_path.glob("s/*/slot"))
    assert found == [repr(WorkerSlot(number, 2, spread=False)) for number in range(2)]


@pytest.mark.slow
def test_a_packed_study_trains_in_the_users_function(tmp_path):
    pytest.importorskip("optuna")
    body = "import border_hydra\n    return border_hydra.train(cfg).score"
    study = ["search=dqn", "hydra.sweeper.n_trials=2", "hydra.sweeper.n_jobs=2", "hydra.sweep.dir=s"]
    done = run_script(body, "-m", *TINY, *study, "hydra/launcher=packed", "hydra.launcher.n_jobs=1")
    assert done.returncode == 0, done.stderr
    scores = [summary(tmp_path / "s" / str(number))["eval_return"] for number in range(2)]
    assert read_yaml(tmp_path / "s/optimization_results.yaml")["best_value"] == max(scores)


@pytest.mark.slow
def test_the_wheel_carries_the_config_and_the_plugins(tmp_path):
    root = Path(__file__).parents[2]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site", str(root)]
    subprocess.run(pip, check=True)
    Path("app.py").write_text(
        APP.format(body="import border_hydra; print(border_hydra.__file__, cfg.agent.kind)")
    )
    command = [sys.executable, "app.py", "-m", "experiment=sac_pendulum", "hydra/launcher=packed"]
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout.split() == [str(tmp_path / "site/border_hydra/__init__.py"), "sac"], done.stderr


def test_the_primary_config_in_the_docs_composes(run_app, tmp_path):
    page = (Path(__file__).parents[2] / "docs/hydra.md").read_text()
    (tmp_path / "config.yaml").write_text(page.split("```yaml\n")[-1].partition("```")[0])
    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
    ((raw, _),) = run_app(from_config, *quiet, config_path=str(tmp_path))
    config = resolve(raw)
    assert (config.env.id, config.agent.actor_config.opt_config.lr) == ("Pendulum-v1", 3e-4)


@pytest.mark.slow
def test_a_signal_to_an_apps_packed_sweep_saves_the_running_job_and_starts_no_more(tmp_path):
    body = "import border_hydra\n    return border_hydra.train(cfg).score"
    folder, *stop = fault(tmp_path / "marker", "SIGTERM", "parent")
    packed = ["hydra/launcher=packed", "hydra.launcher.n_jobs=1", "hydra.sweep.dir=s"]
    done = run_script(body, folder, "-m", *TINY, "seed=0,1", *(f"+{key}" for key in stop), *packed)
    assert done.returncode == 143, done.stderr
    assert statuses(tmp_path / "s", 2) == ["interrupted", None]
    assert main(["resume", "s/0", "--trust"]) == 0
