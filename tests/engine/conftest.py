import logging

import pytest

from border_hydra.engine import compiler, cpu


@pytest.fixture(autouse=True)
def no_structured_trace(monkeypatch):
    """pytest gives a handler to loggers that do not propagate, and PyTorch then logs every traced tensor."""
    for attribute in ("propagate", "disabled"):
        monkeypatch.setattr(logging.getLogger("torch.__trace"), attribute, True)


@pytest.fixture(autouse=True)
def small_packs_are_stacked(monkeypatch):
    """Or these tests' packs of two and three would never meet vmap eagerly."""
    monkeypatch.setattr(cpu, "FEWEST_STACKED_EAGERLY", 2)


@pytest.fixture
def graphs(monkeypatch):
    """Run traced graphs as they are, which spares the C++ compiler, and collect them."""
    seen = []

    def keep(graph, examples):
        seen.append(graph)
        return graph

    monkeypatch.setattr(compiler, "lower", keep)
    return seen
