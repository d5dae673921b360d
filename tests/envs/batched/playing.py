"""Opening any kind of environment as a run does, and reading back what a replay buffer stored of it."""

from contextlib import closing, contextmanager

import numpy as np

from border_hydra.buffers.spec import mask_fields
from border_hydra.buffers.tables import NO_ROW, RingTable
from border_hydra.config.run import BatchedConfig, EnvConfig
from border_hydra.envs.batched.identify import identified
from border_hydra.envs.batched.probe import make_simulator
from border_hydra.envs.copies.copies import EnvCopies
from border_hydra.envs.probe import env_spaces


def config_of(target, kwargs, **fields):
    return EnvConfig(id="task", _target_=target, kwargs=kwargs, **fields)


@contextmanager
def started(config, seed=0):
    with identified(config) as found:
        spaces, rng = env_spaces(found, masks=True), np.random.default_rng(seed)
        if spaces.mask_columns:
            spaces = spaces.replace(masks="observation")
        if not isinstance(found, BatchedConfig):
            with closing(EnvCopies(found, spaces, rng)) as envs:
                yield envs, spaces
            return
        with closing(make_simulator(found, spaces, rng, found.n_envs, training=True)) as envs:
            envs.restart()
            yield envs, spaces


def stored_episodes(config, steps=40):
    """For each copy, the rows that replay holds, split wherever it has no link to a successor.

    A copy's nth real step takes the nth of its own random actions, however many steps only reset.
    """
    with started(config) as (envs, spaces):
        count = len(envs.obs)
        script, taken = np.random.default_rng(1).integers(2, size=(count, steps)), np.zeros(count, int)
        ring, owners = RingTable(count * steps, spaces, count, mask_fields(spaces), linked=True), []
        for _ in range(steps):
            actions = script[range(count), taken]
            if envs.masks is not None:
                actions = np.where(envs.masks[range(count), actions], actions, 1)
            block = envs.step(actions)
            valid = np.ones(count, bool) if block.valid is None else block.valid.copy()
            owners += np.flatnonzero(valid).tolist()
            valid[list(block.episodes)] = True
            taken += valid
            ring.add(block)
    episodes = [[[]] for _ in range(count)]
    columns = {"obs": ring.store.obs, "next_obs": ring.store.next_obs, "action": ring.action}
    columns |= {"reward": ring.reward, "continues": ring.continues, **ring.kept}
    for row, copy in enumerate(owners):
        episodes[copy][-1].append({name: column[row].tolist() for name, column in columns.items()})
        if ring.successor[row] == NO_ROW:
            episodes[copy].append([])
        else:
            assert ring.successor[row] == owners.index(copy, row + 1)
    return [own[:-2] for own in episodes]  # the last is still going on
