import pytest

import border_hydra
from tests.envs import pixel_task


@pytest.mark.slow
def test_dqn_learns_from_stacked_frames(tmp_path):
    result = border_hydra.train(
        [
            "agent=dqn",
            "network=atari_cnn",
            f"env.id={pixel_task.ID}",
            "agent.batch_size=32",
            "agent.discount_factor=0.5",
            "optimizer.lr=3e-4",
            "buffer.capacity=300",  # so that the frame buffer wraps around
            "trainer.warmup_period=200",
            "trainer.opt_interval=1",
            "trainer.max_opts=400",
            "compile=false",
            "logger=none",
            f"hydra.run.dir={tmp_path / 'run'}",
        ]
    )
    assert result.score >= 0.95 * pixel_task.STEPS
