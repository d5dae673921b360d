import numpy as np
import pytest
import pytorch_lightning as pl

from tests.training.tiny import SAC, train


class Peek(pl.Callback):
    def on_train_end(self, trainer, agent):
        Peek.actions = agent.loop.members[0].buffer.state_dict()["ring"]["action"][:, 0].copy()


@pytest.mark.parametrize(("kind", "steps"), [("random", 1), ("held", 32)])
def test_how_long_each_copy_keeps_a_random_action(tmp_path, kind, steps):
    given = "env.n_envs=2", "buffer.capacity=999", "trainer.warmup_period=192", "trainer.max_opts=9"
    train(tmp_path, *SAC, *given, f"trainer.warmup_actions={kind}", f"+callbacks.p._target_={__name__}.Peek")
    spells = Peek.actions[:192].reshape(-1, steps, 2)
    assert (spells == spells[:, :1]).all()
    assert len(np.unique(spells)) == 192 // steps
    assert len(np.unique(Peek.actions[192:])) == 8  # the policy's
