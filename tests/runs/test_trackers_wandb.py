import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest
import pytorch_lightning as pl
import wandb
from pytorch_lightning.loggers import WandbLogger

from border_hydra.config.run import LoggerConfig
from border_hydra.runs.trackers import check_tracker, make_tracker
from tests.lightning_users.helpers import fit
from tests.runs.wandb_files import read_offline_run
from tests.runs.wandb_server import KEY, only_server
from tests.training.tiny import DQN

RAW = {"agent": {"kind": "dqn"}, "optimizer": {"lr": 0.001}, "critic": {"opt_config": {"lr": None}}}


@pytest.fixture(autouse=True)
def info_is_logged(caplog):
    caplog.set_level("INFO", "border_hydra")


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with only_server(tmp_path) as server:
        yield server


def start(folder, state=None, raw=RAW, **settings):
    folder.mkdir(exist_ok=True)
    return make_tracker(LoggerConfig(**settings), folder, raw, name=folder.name, group="sweep", state=state)


def evaluation(opts):
    return {"opt_steps": opts, "env_steps": 4 * opts, "eval/return": opts / 8}


def curve(history):
    return [{key: row[key] for key in evaluation(0)} for row in history]


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "border_hydra"]


def paste(command):
    command = f"{shlex.quote(sys.executable)} -m {command}"
    subprocess.run(command, shell=True, check=True, timeout=60, env={**os.environ, "WANDB_API_KEY": KEY})


def wait_until(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_no_key_in(folder):
    for path in folder.rglob("*"):
        assert not path.is_file() or KEY.encode() not in path.read_bytes(), path


def test_without_a_login_the_run_is_offline_quiet_and_complete(tmp_path, server, capfd, caplog):
    tracker = start(tmp_path / "my run", tags=("a", "b"))
    assert isinstance(tracker.lightning_logger, WandbLogger)
    rows = [evaluation(opts) for opts in range(400)]  # several of the file's blocks
    for row in rows:
        tracker.log(row)
    tracker.finish({"best_eval_return": 60.0, "timings": {"wall_s": 1.5}}, "finished", None)
    wandb.teardown()

    run = read_offline_run(tmp_path / "my run")
    assert (run.name, run.project, run.group, run.tags) == ("my run", "border-hydra", "sweep", ["a", "b"])
    assert run.config == RAW
    assert curve(run.history) == rows
    assert (run.axes["*"], run.axes["eval/return"]) == ("opt_steps", "env_steps")
    assert (run.summary["best_eval_return"], run.summary["status"]) == (60.0, "finished")
    assert (run.exit_code, run.artifacts) == (0, [])
    assert shlex.split(tracker.hint)[-2:] == ["sync", f"{tmp_path}/my run/wandb/offline-run-*"]
    assert server.requests == []
    assert tuple(capfd.readouterr()) == ("", "")
    assert warnings(caplog) == []
    assert not (tmp_path / "wandb").exists()


def test_live_runs_stay_apart_and_end_with_their_own_exit_codes(tmp_path):
    codes = {"finished": 0, "stopped": 0, "failed": 1, "interrupted": 255}
    trackers = {status: start(tmp_path / status) for status in codes}
    for status, tracker in trackers.items():
        tracker.log(evaluation(codes[status]))
    for status, tracker in trackers.items():
        tracker.finish({}, status, None)
    runs = {status: read_offline_run(tmp_path / status) for status in codes}
    assert len({run.id for run in runs.values()}) == 4
    for status, run in runs.items():
        assert (run.exit_code, curve(run.history)) == (codes[status], [evaluation(codes[status])])


def test_a_dataset_run_plots_evaluations_by_opts_and_keeps_its_video(tmp_path):
    folder = tmp_path / "run"
    raw = {"dataset": {"source": "data.npz", "online": "no"}}
    tracker = start(folder, raw=raw, name="mine", group="g")
    (tmp_path / "clip.mp4").write_bytes(b"frames")
    tracker.log_video(tmp_path / "clip.mp4", evaluation(5))
    tracker.log(evaluation(5))
    tracker.finish({}, "finished", None)

    run = read_offline_run(folder)
    assert (run.name, run.group) == ("mine", "g")
    assert run.axes.get("eval/return", run.axes["*"]) == "opt_steps"
    row, _ = run.history
    assert row["opt_steps"] == 5
    assert (run.files[0].parent / "files" / row["eval/video"]["path"]).read_bytes() == b"frames"


def log_with_a_resume(folder):
    first = start(folder)
    for opts in (1, 2):
        first.log(evaluation(opts))
    state = json.loads(json.dumps(first.state()))
    first.log(evaluation(3))  # after the checkpoint, so it comes again
    first.finish({}, "interrupted", None)
    second = start(folder, state)
    for opts in (3, 4):
        second.log(evaluation(opts))
    second.finish({}, "finished", None)
    return second


def assert_one_whole_curve(server):
    [(run, history)] = server.history.items()
    assert curve(history) == [evaluation(opts) for opts in (1, 2, 3, 3, 4)]
    steps = [row["_step"] for row in history]
    assert steps == sorted(set(steps)), "W&B drops a row whose own step does not rise"
    assert server.exit_codes == {run: 0}


def test_a_logged_in_user_is_online_and_a_resume_goes_on(tmp_path, server, caplog):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1:{server.server_port} login user password {KEY}\n")
    tracker = log_with_a_resume(tmp_path / "run")
    assert_one_whole_curve(server)
    assert tracker.hint.endswith(f"/runs/{tracker.state()['id']}")
    assert warnings(caplog) == []
    assert_no_key_in(tmp_path / "run")


def test_the_hinted_command_uploads_a_resumed_offline_run_as_one(tmp_path, server):
    tracker = log_with_a_resume(tmp_path / "my run")
    wandb.teardown()
    assert len(read_offline_run(tmp_path / "my run").files) == 2
    paste(tracker.hint.partition("&& ")[2])
    assert_one_whole_curve(server)


def test_a_server_that_refuses_the_key_is_one_warning_and_an_offline_run(tmp_path, server, caplog):
    os.environ["WANDB_API_KEY"] = KEY
    server.refuses = True
    tracker = start(tmp_path / "run")
    tracker.log(evaluation(1))
    tracker.finish({}, "finished", None)
    assert server.requests
    [warning] = warnings(caplog)
    assert "Logging offline instead" in warning
    assert curve(read_offline_run(tmp_path / "run").history) == [evaluation(1)]
    assert_no_key_in(tmp_path / "run")


@pytest.mark.parametrize(
    ("mode", "environment", "n_warnings"),
    [
        ("online", {}, 1),
        ("offline", {"WANDB_API_KEY": KEY}, 0),
        ("auto", {"WANDB_API_KEY": KEY, "WANDB_MODE": "offline"}, 0),
    ],
)
def test_other_ways_to_end_up_offline(tmp_path, server, caplog, mode, environment, n_warnings):
    os.environ.update(environment)
    start(tmp_path / "run", mode=mode).finish({}, "finished", None)
    assert read_offline_run(tmp_path / "run").exit_code == 0
    assert (server.requests, len(warnings(caplog))) == ([], n_warnings)
    assert_no_key_in(tmp_path / "run")


def test_under_a_sweep_agent_the_first_job_is_the_agents_run(tmp_path, caplog):
    (tmp_path / "parameters.yaml").write_text("wandb_version: 1\noptimizer.lr:\n  value: 0.001\n")
    os.environ.update(WANDB_SWEEP_ID="sweep1", WANDB_RUN_ID="agentrun", WANDB_PROJECT="tuning")
    os.environ.update(WANDB_SWEEP_PARAM_PATH=str(tmp_path / "parameters.yaml"), WANDB_DIR=str(tmp_path))
    for tracker in [start(tmp_path / name) for name in ("seed-0", "seed-1")]:
        tracker.finish({}, "finished", None)
        assert shlex.split(tracker.hint)[-1] == f"{tmp_path}/seed-*/wandb/offline-run-*"
    first, second = (read_offline_run(tmp_path / name) for name in ("seed-0", "seed-1"))
    assert (first.id, first.sweep, first.project) == ("agentrun", "sweep1", "tuning")
    assert first.config["optimizer"] == {"lr": 0.001}
    assert second.id != "agentrun"
    assert (second.sweep, second.project) == ("", "tuning")
    assert warnings(caplog) == []


def test_losing_wandbs_service_for_good_says_what_it_lacks(tmp_path, caplog):
    tracker = start(tmp_path / "run")
    wandb.teardown()
    for opts in range(10):
        tracker.log(evaluation(opts))
    tracker.finish({}, "finished", None)
    failure, lack = warnings(caplog)
    assert "The run goes on" in failure and "lacks 10 records" in lack


@pytest.mark.parametrize(("mode", "variables"), [("auto", {}), ("online", {"WANDB_MODE": "offline"})])
def test_a_key_that_only_wandbs_own_search_finds(tmp_path, server, mode, variables):
    """It falls back to other entries than the host's: the host's former name, and netrc's default."""
    (tmp_path / "netrc").write_text(f"default login user password {KEY}\n")
    os.environ.update(variables)
    start(tmp_path / "run", mode=mode).finish({}, "finished", None)
    assert list(server.exit_codes.values()) == [0]
    assert not list(tmp_path.glob("home/**/settings"))


def terminate_service():
    """As Slurm does. The service is this process's own child, and W&B's token for it names its pid."""
    pid = int(os.environ["WANDB_SERVICE"].split("wandb-")[-1].split("-")[1])
    os.waitpid(pid, os.WNOHANG)  # raises for a process that is not ours
    os.kill(pid, signal.SIGTERM)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


@pytest.mark.skipif(sys.platform != "linux", reason="needs waitid")
@pytest.mark.parametrize("online", [False, pytest.param(True, marks=pytest.mark.slow)])  # uploads take 15 s
def test_a_pack_keeps_every_row_when_sigterm_kills_the_service(tmp_path, server, online):
    os.environ.update({"WANDB_API_KEY": KEY} if online else {})
    trackers = [start(tmp_path / f"seed-{seed}") for seed in range(2)]
    ids, rows = [tracker.state()["id"] for tracker in trackers], [evaluation(opts) for opts in range(92)]

    def log(part):
        for row in part:
            for tracker in trackers:
                tracker.log(row)

    log(rows[:31])
    wait_until(lambda: not online or all(server.history[run] for run in ids))
    log(rows[31:90])
    terminate_service()
    trackers[0].lightning_logger.log_metrics({"from a callback": 1.0})
    log(rows[90:])
    for tracker in trackers:
        tracker.finish({"eval_return": 3.0}, "interrupted", None)
    if not online:
        assert read_offline_run(tmp_path / "seed-1").summary["eval_return"] == 3.0
        wandb.teardown()
        paste(trackers[0].hint.partition("&& ")[2])
    assert {run: curve(history) for run, history in server.history.items()} == dict.fromkeys(ids, rows)
    assert server.exit_codes == dict.fromkeys(ids, 255)


def test_a_resume_stays_where_the_variables_put_the_run(tmp_path, server, caplog):
    variables = {
        "WANDB_PROJECT": "thesis",
        "WANDB_ENTITY": "lab",
        "WANDB_NAME": "try",
        "WANDB_RUN_GROUP": "g",
    }
    os.environ.update(variables, WANDB_API_KEY=KEY)
    first = start(tmp_path / "run")
    first.finish({}, "interrupted", None)
    wandb.teardown()
    for name in variables:
        del os.environ[name]
    start(tmp_path / "run", first.state()).finish({}, "interrupted", None)
    assert server.places == {first.state()["id"]: {("lab", "thesis")}}

    start(tmp_path / "run", first.state(), mode="offline", project="other").finish({}, "finished", None)
    run = read_offline_run(tmp_path / "run")
    assert (run.project, run.name, run.group) == ("thesis", "try", "g")
    assert warnings(caplog) == ["logger.project=other has no effect: this W&B run belongs to thesis."]


def test_a_disabled_run_leaves_no_placeholders_for_a_resume(tmp_path):
    os.environ["WANDB_MODE"] = "disabled"
    first = start(tmp_path / "run")
    first.log(evaluation(1))
    first.finish({}, "interrupted", None)
    wandb.teardown()
    del os.environ["WANDB_MODE"]
    start(tmp_path / "run", first.state()).finish({}, "finished", None)
    run = read_offline_run(tmp_path / "run")
    assert (run.project, run.name) == ("border-hydra", "run")


def test_the_config_wins_over_wandb_name(tmp_path):
    os.environ["WANDB_NAME"] = "theirs"
    start(tmp_path / "run", name="mine").finish({}, "finished", None)
    assert read_offline_run(tmp_path / "run").name == "mine"


def test_timed_out_uploads_wait_side_by_side_and_say_how_to_send_the_rest(tmp_path, server, caplog):
    os.environ.update(WANDB_API_KEY=KEY, WANDB_FINISH_TIMEOUT="1")
    trackers = [start(tmp_path / f"my run {index}") for index in range(3)]
    server.is_down = True
    for tracker in trackers:
        tracker.log(evaluation(1))
        tracker.finish({}, "finished", None)
    assert len(warnings(caplog)) == 1
    wait_until(lambda: len(warnings(caplog)) == 3)
    wandb.teardown()
    assert not any(server.history.values())
    server.is_down = False
    paste(warnings(caplog)[0].partition("To send it: ")[2])
    assert curve(server.history[trackers[0].state()["id"]]) == [evaluation(1)]


def test_a_pack_waits_for_a_dead_server_once(tmp_path, server, caplog):
    os.environ.update(WANDB_API_KEY=KEY, WANDB_INIT_TIMEOUT="1")
    server.is_down = True
    for tracker in [start(tmp_path / f"seed-{seed}") for seed in range(3)]:
        tracker.finish({}, "finished", None)
    wandb.teardown()  # the attempt that failed does not hold up the exit
    [warning] = warnings(caplog)
    assert "could not start online" in warning
    assert [read_offline_run(tmp_path / f"seed-{seed}").exit_code for seed in range(3)] == [0] * 3
    assert [path.parts[-3] for path in tmp_path.glob("*/wandb/run-*")] == ["seed-0"]


@pytest.mark.slow  # W&B asks every 15 seconds
def test_the_stop_button_ends_its_own_member_alone(tmp_path, server):
    os.environ.update(WANDB_API_KEY=KEY)

    class Press(pl.Callback):
        def on_opt_end(self, trainer, module):
            tracker = module.loop.members[1].recorder.tracker
            if module.loop.opt_steps == 7:
                server.stopped.add(tracker.state()["id"])
                wait_until(lambda: tracker.stop_requested)

    run, _ = fit(tmp_path / "run", *DQN, "n_seeds=2", "logger=wandb", callbacks=[Press()])
    assert [(member.status, member.opt_steps) for member in run.members] == [
        ("finished", 40),
        ("finished", 7),
    ]


def test_one_job_of_a_sweep_takes_wandb_run_id(tmp_path):
    os.environ["WANDB_RUN_ID"] = "given"
    (tmp_path / "sweep.json").write_text("{}")
    for job in "01":
        start(tmp_path / job).finish({}, "finished", None)
        wandb.teardown()  # the next job reads the variable afresh, as a launcher's other workers do
    assert [read_offline_run(tmp_path / job).id == "given" for job in "01"] == [True, False]


@pytest.mark.parametrize(
    ("given", "project", "tags", "named"),
    [
        ({"project": "a/b\\c#d?e%f:g"}, "a-b-c-d-e-f-g", [], "logger.project=a/b"),
        ({"project": "p" * 129}, "p" * 128, [], "logger.project=ppp"),
        ({"tags": ("t" * 65, "ok")}, "border-hydra", ["t" * 64, "ok"], "logger.tags holds 'ttt"),
        ({"tags": ("", "ok")}, "border-hydra", ["ok"], "logger.tags holds ''"),
    ],
)
def test_what_wandb_would_refuse_is_named_early_and_made_to_fit(
    tmp_path, caplog, given, project, tags, named
):
    with pytest.raises((wandb.errors.UsageError, ValueError)):
        wandb.Settings(project=given.get("project"), run_tags=given.get("tags"))
    check_tracker(LoggerConfig(**given))
    assert named in caplog.text
    start(tmp_path / "run", **given).finish({}, "finished", None)
    run = read_offline_run(tmp_path / "run")
    assert (run.project, run.tags, len(warnings(caplog))) == (project, tags, 1)
