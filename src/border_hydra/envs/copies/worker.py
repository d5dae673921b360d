"""A `Runner` in a process of its own.

The process is a new interpreter: a fork would inherit torch's threads, and multiprocessing's spawn would
run the user's script again.
"""

import contextlib
import dataclasses
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from border_hydra.config.run import EnvConfig
from border_hydra.envs.copies.runner import Runner
from border_hydra.envs.registry import find_spec
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.runs.console import owning_output

CLOSE_TIMEOUT_S = 5.0
PARENT_POLL_S = 0.5


class WorkerTraceback(Exception):
    """The text of a traceback from a worker, shown as the cause of the exception that it raised."""


class Worker:
    """`send` calls one of the runner's methods and `receive` waits for its result, so workers overlap."""

    def __init__(self, config: EnvConfig, spaces: Spaces, seed: int, goals: bool) -> None:
        setup = (config, spaces.to_json(), seed, goals, cloudpickle.dumps(_portable(find_spec(config.id))))
        self._id = config.id
        self._connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C must not reach it, even before it can ignore signals
            )
        self.send("start", *setup)

    def send(self, method: str, *args: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports a worker's death
            self._connection.send((method, args))

    def receive(self) -> Any:
        try:
            result, trace = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            raise RuntimeError(f"The process that ran {self._id} ended with status {status}.") from None
        if trace is not None:
            raise result from WorkerTraceback(f"\n{trace}")
        return result

    def close(self) -> None:
        self._connection.close()
        try:
            self.process.wait(CLOSE_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def _portable(spec: EnvSpec) -> EnvSpec:
    """A class from a script or a notebook cannot be imported in the worker, so it travels by value."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def _start(config: EnvConfig, spaces: dict[str, Any], seed: int, goals: bool, pickled_spec: bytes) -> Runner:
    try:
        find_spec(config.id)
    except InputError:  # registered by a call in the parent, which sent these bytes
        spec = pickle.loads(pickled_spec)
        gym.registry[spec.id] = spec
        config = dataclasses.replace(config, id=spec.id)
    return Runner(config, Spaces.from_json(spaces), training=True, seed=seed, goals=goals)


def _sendable(error: Exception) -> Exception:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error


def _exit_with(parent: int) -> None:
    """A closed connection ends an idle worker; this also ends one that is stuck in its environment."""
    while os.getppid() == parent:
        time.sleep(PARENT_POLL_S)
    os._exit(1)


def _serve(connection: Connection, parent: int) -> None:
    # Schedulers signal every process of a job, and the parent needs its workers to save a checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    runner = None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, args = connection.recv()
            reply: tuple[Any, str | None] = (None, None)
            try:
                if method == "start":
                    runner = _start(*args)
                else:
                    reply = (getattr(runner, method)(*args), None)
            except Exception as error:
                reply = (_sendable(error), traceback.format_exc())
            connection.send(reply)
    if runner is not None:
        runner.close()


if __name__ == "__main__":
    with owning_output():
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
