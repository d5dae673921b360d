import json
import os
import shlex
import socket
import sys
from types import SimpleNamespace

import pytest
import yaml

from border_hydra.config.run import LoggerConfig
from border_hydra.errors import InputError
from border_hydra.runs.trackers import check_tracker, make_tracker, run_name

RAW = {"agent": {"kind": "dqn"}, "optimizer": {"lr": 0.001}, "network": {"units": [8, 8]}, "init": None}


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def start(kind, folder, state=None, **settings):
    folder.mkdir(exist_ok=True)
    return make_tracker(LoggerConfig(kind, **settings), folder, RAW, name="job", group="sweep", state=state)


def evaluation(opts):
    return {"opt_steps": opts, "env_steps": 4 * opts, "eval/return": opts / 8}


def log_with_a_resume(kind, folder, **settings):
    first = start(kind, folder, **settings)
    for opts in (1, 2, 3):  # the checkpoint is at 2, so 3 comes again
        first.log(evaluation(opts))
    state = json.loads(json.dumps(first.state()))
    first.finish({}, "interrupted", None)
    (folder / "best").mkdir()
    (folder / "best" / "qnet.safetensors").write_bytes(b"weights")
    second = start(kind, folder, state, **settings)
    second.log({"opt_steps": 2, "episode/return": 7.0})
    for opts in (3, 4):
        second.log(evaluation(opts))
    second.finish({"eval_return": 0.5, "best_eval_return": None}, "finished", folder / "best")
    return second


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("folder", "group", "name"),
    [
        ("first", None, "first"),
        ("first/seed-3", "first", "first/seed-3"),
        ("rates/2", "rates-a1b2c3", "rates-a1b2c3/2"),
        ("rates/2/seed-3", "rates-a1b2c3", "rates-a1b2c3/2/seed-3"),
    ],
)
def test_a_runs_name_tells_it_from_the_others_in_its_group(tmp_path, folder, group, name):
    assert run_name(tmp_path / folder, group) == name


def test_tensorboard_reads_back_one_curve_across_a_resume(tmp_path, caplog):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    tracker = log_with_a_resume("tensorboard", tmp_path / "my run")
    assert warnings(caplog) == []
    reader = events.EventAccumulator(shlex.split(tracker.hint)[-1], size_guidance={"tensors": 0}).Reload()
    assert [(e.step, e.value) for e in reader.Scalars("eval/return")] == [(n, n / 8) for n in (1, 2, 3, 4)]
    assert [event.value for event in reader.Scalars("env_steps")] == [4, 8, 12, 16]
    assert reader.Scalars("summary/eval_return")[-1].value == 0.5
    assert yaml.safe_load(reader.Tensors("config/text_summary")[-1].tensor_proto.string_val[0]) == RAW


def test_tensorboard_reads_a_prompt_resume_last_whatever_its_host_is_called(tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    state = None
    for opts, host in enumerate(("node-c", "node-b", "node-a"), start=1):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        tracker = start("tensorboard", tmp_path / "run", state)
        tracker.log(evaluation(opts))
        state = tracker.state()
        tracker.finish({}, "interrupted", None)
    reader = events.EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [event.step for event in reader.Scalars("eval/return")] == [1, 2, 3]


@pytest.mark.slow
def test_mlflow_reads_back_one_run_across_a_resume_and_a_move(tmp_path, caplog, capfd):
    mlflow = pytest.importorskip("mlflow")
    folder = tmp_path / "my run 5%"
    tracker = log_with_a_resume("mlflow", folder, log_model=True, tags=("baseline",))
    assert warnings(caplog) == []
    assert tuple(capfd.readouterr()) == ("", "")
    assert "MLFLOW_TRACKING_URI" not in os.environ, "the next job would log into this run's folder"
    assert list(tmp_path.iterdir()) == [folder]
    assert (folder / "mlflow" / "mlflow.db").is_file()

    client = mlflow.MlflowClient(shlex.split(tracker.hint)[-1])
    [run] = client.search_runs([client.get_experiment_by_name("border-hydra").experiment_id])
    history = client.get_metric_history(run.info.run_id, "eval/return")
    assert [(metric.step, metric.value) for metric in history] == [(n, n / 8) for n in (1, 2, 3, 4)]
    assert (run.info.run_name, run.info.status) == ("job", "FINISHED")
    assert (run.data.params["optimizer/lr"], run.data.metrics["summary/eval_return"]) == ("0.001", 0.5)
    assert (run.data.tags["group"], run.data.tags["baseline"]) == ("sweep", "true")
    assert [file.path for file in client.list_artifacts(run.info.run_id, "best")] == ["best/qnet.safetensors"]

    moved = folder.rename(tmp_path / "moved")
    third = start("mlflow", moved, tracker.state(), log_model=True)
    third.log(evaluation(5))
    third.finish({}, "failed", moved / "best")
    run = mlflow.MlflowClient(shlex.split(third.hint)[-1]).get_run(run.info.run_id)
    assert (run.info.status, run.data.metrics["eval/return"]) == ("FAILED", 5 / 8)
    assert not folder.exists()


def test_a_server_that_is_down_is_reported_and_keeps_the_state(tmp_path, caplog, monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    state = {"kind": "mlflow", "id": "abc", "opt_steps": 3}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{closed.getsockname()[1]}"
        tracker = start("mlflow", tmp_path / "run", state, tracking_uri=uri)
        tracker.log(evaluation(4))
        tracker.finish({}, "finished", None)
    failure, lack = warnings(caplog)
    assert failure.startswith("logger=mlflow could not start") and "lacks 1 records" in lack
    assert (tracker.state(), tracker.hint, tracker.lightning_logger) == (state, None, None)


@pytest.mark.parametrize(("kind", "mode"), [("none", "auto"), ("wandb", "disabled")])
def test_a_logger_that_is_off_writes_nothing(tmp_path, kind, mode):
    tracker = start(kind, tmp_path / "run", mode=mode)
    tracker.log(evaluation(1))
    tracker.finish({}, "finished", None)
    assert (tracker.lightning_logger, tracker.hint, tracker.state()) == (None, None, {})
    assert list((tmp_path / "run").iterdir()) == []


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow"])
def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch, kind):
    monkeypatch.setitem(sys.modules, kind, None)
    with pytest.raises(InputError, match=rf"pip install '.\[{kind}\]'"):
        check_tracker(LoggerConfig(kind))
    with pytest.raises(InputError, match=f"logger={kind} needs"):
        start(kind, tmp_path / "run")


def test_a_password_is_kept_out_of_the_config():
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI") as refusal:
        check_tracker(LoggerConfig("mlflow", tracking_uri="http://me:hunter2@127.0.0.1:5000"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("refused_for_good", [None, 2])
def test_a_tracker_that_comes_back_gets_what_it_missed(refused_for_good, tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from border_hydra.runs.trackers.tensorboard import TensorBoardBackend

    now, tries, log = 0, [], TensorBoardBackend.log

    def unreliable(self, row):
        tries.append(now)
        if 2 <= now < 40 or row["opt_steps"] == refused_for_good:
            raise ConnectionError("no answer")
        log(self, row)

    monkeypatch.setattr(TensorBoardBackend, "log", unreliable)
    monkeypatch.setattr("border_hydra.runs.trackers.tracker.time", SimpleNamespace(monotonic=lambda: now))
    tracker = start("tensorboard", tmp_path / "run")
    for now in range(200):  # a record each second
        tracker.log(evaluation(now))
    tracker.lightning_logger.experiment.flush()
    steps = [
        event.step
        for event in events.EventAccumulator(str(tmp_path / "run/tensorboard"))
        .Reload()
        .Scalars("eval/return")
    ]
    assert sorted(steps) == [step for step in range(200) if step != refused_for_good]
    assert len({moment for moment in tries if 2 <= moment < 40}) < 8
    tracker.finish({}, "finished", None)
