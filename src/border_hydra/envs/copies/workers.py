"""Worker processes, each of which steps a slice of an environment's copies.

A worker is a new interpreter: a fork would inherit torch's threads, and multiprocessing's spawn would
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
from collections.abc import Sequence
from itertools import chain, pairwise
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from border_hydra.config.run import EnvConfig
from border_hydra.console import ignoring_output_errors_until_exit
from border_hydra.envs.calls import Call, Schedule
from border_hydra.envs.copies.batch import Observed, Outcome
from border_hydra.envs.copies.local import LocalCopies
from border_hydra.envs.goals import GoalQuery, GoalRewards
from border_hydra.envs.registry import find_spec
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.wrapper_statistics import Statistics
from border_hydra.errors import InputError
from border_hydra.machine import cores

FEW_COPIES = 16
CLOSE_TIMEOUT_S = 5.0
PARENT_POLL_S = 0.5


class WorkerTraceback(Exception):
    """The text of a traceback from a worker, shown as the cause of the exception that it raised."""


def worker_count(n_envs: int) -> int:
    """Return how many workers to start. A few copies get one each, as a simulator may mostly wait."""
    return min(n_envs, max(FEW_COPIES, cores()))


class WorkerCopies:
    """Spreads the copies over workers. Each of `LocalCopies`' methods asks them all at once."""

    def __init__(self, config: EnvConfig, spaces: Spaces, seeds: Sequence[int], goals: bool) -> None:
        count = worker_count(len(seeds))
        self._slices = [slice(*ends) for ends in pairwise(len(seeds) * n // count for n in range(count + 1))]
        with contextlib.ExitStack() as stack:
            self._workers = [
                stack.enter_context(contextlib.closing(_Worker(config, spaces, seeds[own], goals)))
                for own in self._slices
            ]
            for worker in self._workers:
                worker.receive()
            self.close = stack.pop_all().close

    def step(self, actions: np.ndarray) -> Outcome:
        outcomes = self._call("step", [(actions[own],) for own in self._slices])
        *arrays, episodes, goals = zip(*outcomes, strict=True)
        by_copy = {
            own.start + row: episode
            for own, ended in zip(self._slices, episodes, strict=True)
            for row, episode in ended.items()
        }
        return Outcome._make([*map(_joined, arrays), by_copy, list(chain(*goals))])

    def reset(self, seeds: dict[int, int]) -> Observed:
        own_seeds = (
            {copy - own.start: seed for copy, seed in seeds.items() if own.start <= copy < own.stop}
            for own in self._slices
        )
        obs, masks = zip(*self._call("reset", [(own,) if own else None for own in own_seeds]), strict=True)
        return _joined(obs), _joined(masks)

    def call(self, call: Call) -> list[Any]:
        """Ask one worker at a time, so that an error which the user catches leaves no answer unread."""
        results = []
        for worker in self._workers:
            worker.send("call", call)
            results += worker.receive()
        return results

    def goal_rewards(self, query: GoalQuery) -> GoalRewards:
        self._workers[0].send("goal_rewards", query)
        return self._workers[0].receive()

    def statistics(self) -> list[Statistics]:
        return list(chain(*self._call("statistics")))

    def install_statistics(self, statistics: Statistics) -> None:
        self._call("install_statistics", [(statistics,)] * len(self._workers))

    def state_dict(self) -> list[dict[str, Any]]:
        return list(chain(*self._call("state_dict")))

    def load_state_dict(self, states: list[dict[str, Any]], calls: list[Schedule]) -> list[Observed | None]:
        arguments = [(states[own], calls[own]) for own in self._slices]
        return list(chain(*self._call("load_state_dict", arguments)))

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...] | None] = ()) -> list[Any]:
        """Call the method in each worker with its own arguments. One that has None is left out."""
        pairs = zip(self._workers, arguments or [()] * len(self._workers), strict=True)
        asked = [(worker, own) for worker, own in pairs if own is not None]
        for worker, own in asked:
            worker.send(method, *own)
        return [worker.receive() for worker, _ in asked]


def _joined(parts: Sequence[Any]) -> Any:
    return None if parts[0] is None else np.concatenate(parts)


class _Worker:
    """One worker process. `send` calls a method of its `LocalCopies`, and `receive` awaits the result."""

    def __init__(self, config: EnvConfig, spaces: Spaces, seeds: Sequence[int], goals: bool) -> None:
        setup = (config, spaces.to_json(), seeds, goals, cloudpickle.dumps(_portable(find_spec(config))))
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
    """Return a spec that pickles a script's or notebook's class by value: a worker cannot import it."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


def _start(
    config: EnvConfig, spaces: dict[str, Any], seeds: list[int], goals: bool, pickled_spec: bytes
) -> LocalCopies:
    try:
        find_spec(config)
    except InputError:  # registered by a call in the parent, which sent these bytes
        spec = pickle.loads(pickled_spec)
        gym.registry[spec.id] = spec
        config = dataclasses.replace(config, id=spec.id, _target_=None)
    return LocalCopies(config, Spaces.from_json(spaces), seeds, goals)


def _picklable(error: Exception) -> Exception:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error


def _exit_with(parent: int) -> None:
    """Exit once the parent has died, even if the environment is stuck in a step."""
    while os.getppid() == parent:
        time.sleep(PARENT_POLL_S)
    os._exit(1)


def _serve(connection: Connection, parent: int) -> None:
    # Schedulers signal every process of a job, and the parent needs its workers to save a checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    copies = None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, args = connection.recv()
            reply: tuple[Any, str | None] = (None, None)
            try:
                if method == "start":
                    copies = _start(*args)
                else:
                    reply = (getattr(copies, method)(*args), None)
            except Exception as error:
                reply = (_picklable(error), traceback.format_exc())
            try:
                connection.send(reply)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                text = f"A result cannot leave its worker: {error}. Return data, or set env.vector=sync."
                connection.send((InputError(text), traceback.format_exc()))
    if copies is not None:
        copies.close()


if __name__ == "__main__":
    with ignoring_output_errors_until_exit():
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
