import gc
import logging
import os
import sys

import pytest

from border_hydra.config.compose.folders import ADDED_DIRS
from border_hydra.training.hardware import repeatable_torch


def pytest_collection_finish():
    gc.freeze()  # or every full collection goes through all that the tests have imported
    gc.set_threshold(50_000)  # composing and tracing make many short-lived objects


@pytest.fixture(autouse=True, scope="session")
def _no_accounts(tmp_path_factory):
    """Whoever runs the tests may be logged in to W&B; no test may reach their account."""
    home = tmp_path_factory.mktemp("wandb-home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        patch.setenv("NETRC", str(home / "netrc"))
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(home))
        yield


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """Compiled programs are shared by this run of the tests, and kept out of the user's cache."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("BORDER_HYDRA_CACHE_DIR", str(shared / "cache"))
        yield


@pytest.fixture
def one_thread():
    with repeatable_torch(threads=1):
        yield


@pytest.fixture
def own_imports(monkeypatch):
    """Hide the modules of other tests' config folders, which may have the same names, and drop this one's."""
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ADDED_DIRS])
    before = ADDED_DIRS.copy()

    def forget():
        for name, module in list(sys.modules.items()):
            if os.path.dirname(getattr(module, "__dict__", {}).get("__file__") or "") in ADDED_DIRS:
                del sys.modules[name]

    forget()
    ADDED_DIRS.clear()
    yield
    forget()
    ADDED_DIRS[:] = before


@pytest.fixture(autouse=True)
def _own_config_dirs():
    """A run records every config folder of its process, and `rerun` composes with them."""
    before = ADDED_DIRS.copy()
    yield
    ADDED_DIRS[:] = before


@pytest.fixture(autouse=True)
def _own_secrets(monkeypatch):
    """A process hides every value that it has taken from the environment, in whatever it saves or prints."""
    monkeypatch.setattr("border_hydra.config.secrets._revealed", {})


@pytest.fixture(autouse=True)
def no_structured_trace(monkeypatch):
    """pytest gives a handler to loggers that do not propagate, and PyTorch then logs every traced tensor."""
    for attribute in ("propagate", "disabled"):
        monkeypatch.setattr(logging.getLogger("torch.__trace"), attribute, True)


@pytest.fixture
def stacking(monkeypatch):
    """Stack packs of two and three eagerly too."""
    monkeypatch.setattr("border_hydra.engine.backends.cpu.FEWEST_STACKED_EAGERLY", 2)


@pytest.fixture
def graphs(monkeypatch):
    """Run the graphs that are traced for Inductor as they are, which spares a minute, and collect them."""
    seen = []

    def keep(graph, examples):
        seen.append(graph)
        return graph

    monkeypatch.setattr("border_hydra.engine.backends.inductor.lower", keep)
    return seen
