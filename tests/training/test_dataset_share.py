"""Whole runs with `dataset.share`."""

import numpy as np
import pytest
import pytorch_lightning as pl

from border_hydra.errors import InputError
from tests.training.tiny import SAC, interrupted_and_resumed, train, write_dataset


class Count(pl.Callback):
    """A pendulum's cosine and sine lie on the unit circle, and the dataset's random rows do not."""

    seen = None

    def on_update_end(self, trainer, agent):
        for batch in (agent.loop.engine.batches[member.index] for member in agent.loop.live):
            Count.seen.append(int((np.abs(np.hypot(*batch["obs"].T[:2]) - 1) > 1e-5).sum()))


@pytest.fixture
def beside(tmp_path):
    data = write_dataset(tmp_path / "data.npz", seed=0)
    return (*SAC, f"dataset.source={data}", "dataset.online=true", "trainer.max_opts=16")


@pytest.mark.parametrize(("share", "rows"), [(0, 0), (0.2, 2), (0.5, 4), (1, 8)])
def test_each_members_every_batch_has_the_share(share, rows, beside, tmp_path):
    Count.seen, counting = [], f"+callbacks.count._target_={__name__}.Count"
    train(tmp_path / "run", *beside, f"dataset.share={share}", "n_seeds=2", counting)
    assert Count.seen == [rows] * 32


def test_it_resumes_exactly(beside, tmp_path):
    given = ("dataset.share=0.5", "buffer.n_step=3", "buffer.capacity=12", "env.n_envs=3", "n_seeds=2")
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 7)], *beside, *given)
    assert cut == whole


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["dataset.share=0.5", "buffer=prioritized"], "dataset.share=0.5 .* buffer=prioritized"),
        (["dataset.share=0.05"], "batch_size=8 rounds to 0 rows, which leaves out the dataset"),
        (["dataset.share=0.95"], "rounds to 8 rows, which leaves out what is collected"),
        (["dataset.share=50"], "dataset.share=50"),
    ],
)
def test_a_share_that_cannot_be_met_is_refused(given, message, beside, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", *beside, *given)
