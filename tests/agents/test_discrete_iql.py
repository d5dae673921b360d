import numpy as np
import pytest

import border_hydra
from tests.agents.helpers import DISCRETE, as_arrays, make_agent, make_batch, mlp, shaken


def test_the_losses_by_hand():
    agent = shaken(make_agent({"kind": "iql", "gamma": 0.9, "tau_iql": 0.8, "inv_lambda": 2.0}, DISCRETE))
    batch = make_batch(DISCRETE)
    files = {name: as_arrays(tensors) for name, tensors in agent.weight_files().items()}
    obs, action, reward, next_obs, continues, steps, weight = (each.numpy() for each in batch)

    def q(file, prefix):
        return np.array([mlp(files[file], f"{prefix}{i}.", obs)[range(16), action] for i in range(2)])

    now, after = (mlp(files["value.pt"], "value.", each)[:, 0] for each in (obs, next_obs))
    advantage, logits = (
        q("critic.tgt.pt", "critic_tgt").min(axis=0) - now,
        mlp(files["actor.pt"], "actor.", obs),
    )
    log_prob = logits[range(16), action] - np.log(np.exp(logits).sum(axis=1))
    expected = {
        "value": np.where(advantage < 0, 0.2, 0.8) * advantage**2,
        "critic": (q("critic.pt", "critic") - reward - continues * 0.9**steps * after) ** 2,
        "actor": -np.minimum(np.exp(2 * advantage), 100) * log_prob,
    }
    found = {phase.name: phase.loss(batch, {}).value.item() for phase in agent.phases()}
    assert found == pytest.approx({name: (weight * each).mean() for name, each in expected.items()}, 1e-4)


@pytest.mark.slow
def test_it_waits_for_the_larger_reward_which_the_log_seldom_does(tmp_path):
    """Action 0 ends an episode with 1. Action 1 goes on, and pays 3 the third time."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(1000):
        for stage in range(3):
            action = int(rng.random() < 0.4)
            rows.append((stage, action, 3 * (stage == 2) if action else 1, not action or stage == 2))
            if not action:
                break
    log = dict(
        zip(("obs", "action", "reward", "terminal"), map(np.array, zip(*rows, strict=True)), strict=True)
    )
    given = [
        "agent=iql",
        "network.units=[32]",
        "trainer.max_opts=2500",
        "logger=none",
        f"hydra.run.dir={tmp_path}",
    ]
    policy = border_hydra.load_policy(border_hydra.train(given, dataset=log).run_dir)
    assert [policy([stage]) for stage in range(3)] == [1, 1, 1]
