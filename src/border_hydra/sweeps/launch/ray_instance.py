"""Starts or joins Ray before Hydra's launcher does, which then finds it running.

This is the only use of Ray's private API.
"""

import os
import signal
import sys
import threading
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from border_hydra.machine import cores

DASHBOARD_STARTER = "ray._private.services.start_api_server"
OBJECT_STORE_BYTES = 80 * 2**20  # near Ray's minimum: jobs pass everything through the sweep folder


def is_private(settings: dict[str, Any]) -> bool:
    """Return whether these `ray.init` settings start a new instance instead of joining a cluster."""
    return (settings.get("address") or os.environ.get("RAY_ADDRESS") or "local") == "local"


def start_ray(settings: dict[str, Any], threads: int) -> None:
    """Join the Ray at the given address, or start a private one that talks to nothing beyond this machine."""
    local = is_private(settings)
    if local:
        # Ray reads these when it is imported. Without the second it listens on the public address.
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        own = {"include_dashboard": False, "num_cpus": max(cores(), threads)}
        settings = own | {"object_store_memory": OBJECT_STORE_BYTES} | settings | {"address": "local"}

    import ray

    if ray.is_initialized():
        return
    with ExitStack() as stack:
        if local and not settings["include_dashboard"]:
            # With the dashboard off, its process is started for usage statistics alone, and asks the
            # clouds' metadata addresses where it runs even when those are off too.
            stack.enter_context(patch(DASHBOARD_STARTER, return_value=(None, None)))
        if threading.current_thread() is threading.main_thread():
            # Ray's own handler exits at once, before the jobs have saved.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        ray.init(**settings)


def ray_cpus() -> float:
    import ray

    return float(ray.cluster_resources().get("CPU", 0))


def stop_ray() -> None:
    if "ray" in sys.modules:
        sys.modules["ray"].shutdown()
