import os

import pytest

from border_hydra.machine import cores


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/job", {"pod/cpu.max": "350000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cores(membership, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    for name, text in {**files, "self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores(tmp_path, tmp_path) == expected
