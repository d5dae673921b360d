"""Decides which jobs of a sweep train together as a pack."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from border_hydra.config.parse import parse
from border_hydra.config.resolve import resolve
from border_hydra.config.values import Count, Positive
from border_hydra.jobs.train import Job, member_bytes
from border_hydra.machine import available_bytes
from border_hydra.sweeps.launch.launchers import parallel_jobs

# Room for a worker's interpreter, torch, Lightning and the compiler, before any member is counted.
WORKER_BYTES = 2**30


@dataclass(frozen=True)
class PackSettings:
    """Configures `hydra/launcher=packed`."""

    n_jobs: Count | None = None
    """The worker processes. Null is the cores divided by `threads`."""
    max_pack_size: Count | None = None
    """The most members in a pack. Null is as many as fit in memory."""
    memory_gb: Positive | None = None
    """The GiB for all workers, each of which counts 1 and its members' needs. Null is what is available."""

    @classmethod
    def of(cls, launcher: Mapping[Any, Any]) -> "PackSettings":
        return parse(cls, {k: v for k, v in launcher.items() if k != "_target_"}, "hydra.launcher")

    def workers(self, threads: int) -> int:
        return self.n_jobs or parallel_jobs(threads)

    def memory(self) -> int:
        return available_bytes() if self.memory_gb is None else int(self.memory_gb * 2**30)


def job_bytes(raw: dict[str, Any]) -> int:
    """Estimate the memory that a job with this config adds to a worker."""
    try:
        return member_bytes(raw) * resolve(raw).n_seeds
    except Exception:  # the job meets the same error in its own process, where it is reported
        return 0


def plan_packs(
    jobs: Mapping[int, Job],
    workers: int,
    memory: int,
    max_size: int | None,
    process_key: Mapping[int, str] | None = None,
) -> list[tuple[int, ...]]:
    """Cut the jobs into as few packs as keep `workers` processes busy within `memory` bytes.

    A job that can share with no other, or that has `n_seeds` and so is a pack already, comes back alone.
    `process_key` describes what each job needs of its process, such as environment variables. Jobs share a
    pack only if theirs are equal.
    """
    groups: dict[object, list[int]] = defaultdict(list)
    for number, job in jobs.items():
        alone = job.config.n_seeds > 1 or job.config.env.exclusive
        groups[number if alone else (job.pack_key, (process_key or {}).get(number))].append(number)
    share = memory // workers - WORKER_BYTES
    counts = {}
    for key, numbers in groups.items():
        fit = max(1, share // max(1, job_bytes(jobs[numbers[0]].raw))) if len(numbers) > 1 else 1
        counts[key] = math.ceil(len(numbers) / min(fit, max_size or fit))
    while sum(counts.values()) < min(workers, len(jobs)):
        counts[max(groups, key=lambda key: len(groups[key]) / counts[key])] += 1
    packs = []
    for key, numbers in groups.items():
        edges = [len(numbers) * i // counts[key] for i in range(counts[key] + 1)]
        packs += [tuple(numbers[edges[i] : edges[i + 1]]) for i in range(counts[key])]
    return packs
