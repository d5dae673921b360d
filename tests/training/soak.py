"""`make soak`: kill and resume every agent, way of running, kind of replay and simulator."""

import argparse
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from tests.agents import declared
from tests.envs.goal_tasks import TRAIL
from tests.envs.masked_task import ENV as MASKED
from tests.training.kills import kill_and_compare
from tests.training.tiny import DQN, PPO, SAC, write_dataset

PRIORITIZED = ("buffer=prioritized", "buffer.n_step=3")
NORMALIZED = ("env.normalize_obs=true", "env.normalize_reward=true")
MEMORY = ("network.memory=lstm", "network.memory_size=8", "agent.sequence_length=4")
SHARED = ("dataset.online=true", "dataset.share=0.5")
ESTIMATED = ("evaluation.score=eval/estimate", "evaluation.updates=500", "dataset.holdout=0.2")
HER = ("agent=dqn", f"env.id={TRAIL}", "buffer=her", "buffer.n_step=3")
COMPILED_PACK = ("compile=true", "n_seeds=2")
COURIER = "env.id=tests.agents.tasks:Courier-v0"
PRIVILEGED = ("env.id=tests.agents.tasks:Sowing-v0", "env.privileged=[critic]")
LONG_EPISODES = "env.max_episode_steps=90"
STOCK_CALLBACKS = (
    "callbacks.rate._target_=pytorch_lightning.callbacks.LearningRateMonitor",
    "callbacks.stop={_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:eval/return,mode:max}",
    "callbacks.stop.min_delta=1e9",  # never better, so it stops at the fourth evaluation
    "optimizer.schedule=cosine",
    "optimizer.schedule_opts=200",
)


def cases(dataset):
    offline = ("env.id=Pendulum-v1", f"dataset.source={dataset}")
    return {
        "dqn": DQN,
        "dqn-prioritized-n-envs": (*DQN, *PRIORITIZED, "env.n_envs=3", "agent.n_updates_per_opt=2"),
        "dqn-subprocesses": (*DQN, "env.n_envs=2", "env.vector=subprocess"),
        "iqn": ("agent=iqn", "env.id=CartPole-v1", *PRIORITIZED),
        "sac": (*SAC, "optimizer=adam", "buffer.n_step=2"),
        "sac-packed": (*SAC, "n_seeds=3", *PRIORITIZED),
        "awac-offline-then-online": ("agent=awac", *offline, "dataset.online=true", "buffer.capacity=200"),
        "sac-dataset-share": (*SAC, *offline, *SHARED, "buffer.n_step=3", "n_seeds=2"),
        "her-subprocesses": (*HER, "env.n_envs=2", "env.vector=subprocess", "env.kwargs.toll=true"),
        "her-compiled-packed": (
            *HER,
            "agent=sac",
            "env.id=parking-v0",
            *NORMALIZED,
            "compile=true",
            "n_seeds=2",
        ),
        "iql": ("agent=iql", *offline, "dataset.normalize_obs=true"),
        "cal-ql-offline-then-online": ("agent=cql", "agent.calibrated=true", *offline, "dataset.online=true"),
        "cql-compiled-packed": ("agent=cql", *offline, "compile=true", "n_seeds=2"),
        "td3-bc-estimated": ("agent=td3_bc", *offline, *ESTIMATED),
        "rebrac-compiled-packed": ("agent=rebrac", *offline, "compile=true", "n_seeds=2"),
        "discrete-cql-masks": ("agent=cql", MASKED, *PRIORITIZED),
        "bc-packed": ("agent=bc", *offline, "n_seeds=2"),
        "flow-bc-compiled-packed": ("agent=flow_bc", "agent.chunk=2", *offline, *COMPILED_PACK),
        "dqn-memory": (*DQN, *MEMORY),
        "sac-memory-compiled-packed": (*SAC, *MEMORY, *COMPILED_PACK),
        "dqn-compiled": (*DQN, "compile=true"),
        "sac-compiled-packed": (*SAC, "compile=true", "n_seeds=2"),
        "ppo": (*PPO, "agent.target_kl=0.01"),
        "ppo-normalized-compiled-packed": (
            *PPO,
            "env.id=Pendulum-v1",
            *NORMALIZED,
            "compile=true",
            "n_seeds=2",
        ),
        "ppo-memory-masks": (*PPO, MASKED, *MEMORY, *NORMALIZED, "env.kwargs.parts=true"),
        "ppo-memory-compiled-packed": (*PPO, *MEMORY, *NORMALIZED, "compile=true", "n_seeds=2"),
        "pqn-masks": ("agent=pqn", *PPO[1:], MASKED),
        "pqn-compiled-packed": ("agent=pqn", *PPO[1:], *NORMALIZED, "compile=true", "n_seeds=2"),
        "ppo-adaptive-mixed-compiled-packed": (*PPO, COURIER, "agent.desired_kl=0.01", *COMPILED_PACK),
        "ppo-privileged-memory": (*PPO, *PRIVILEGED, *MEMORY),
        "sac-privileged-compiled-packed": ("agent=sac", *PRIVILEGED, *COMPILED_PACK),
        "discrete-sac-masks": ("agent=sac", MASKED, *PRIORITIZED),
        "minatar-shifted": ("agent=dqn", "env.id=MinAtar/Breakout-v1", "network.random_shift=1"),
        "sac-normalized": (*SAC, *NORMALIZED),
        "td3": (*SAC, "agent=td3", *PRIORITIZED),
        "tqc-compiled-packed": (*SAC, "agent=tqc", "compile=true", "n_seeds=2"),
        "crossq": (*SAC, "agent=crossq", "network.renorm_warmup=50"),
        "crossq-compiled-packed": (*SAC, "agent=crossq", "compile=true", "n_seeds=2"),
        "redq-dropout": (*SAC, "agent=redq", "agent.n_updates_per_opt=2", "network.dropout=0.1"),
        "rlpd-compiled": ("agent=rlpd", *offline, "agent.n_updates_per_opt=2", "compile=true"),
        "simba-compiled": (*SAC, "agent=simba", "actor.policy_config.units=[8]", "compile=true"),
        "xqc-compiled-packed": (
            *SAC,
            "agent=xqc",
            "actor.policy_config.units=[8]",
            "critic.dynamics_units=[8]",
            *COMPILED_PACK,
        ),
        "batched-compiled-packed": (*PPO, "env.vector=native", *MEMORY, *COMPILED_PACK),
        "batched-replay": (*DQN, "env.vector=native", "env.n_envs=20", *PRIORITIZED),
        "team": (*PPO, "env._target_=mpe2.simple_spread_v4.parallel_env", "env.n_envs=2"),
        "mujoco": ("agent=sac", "env.id=Hopper-v5", LONG_EPISODES),
        "box2d": ("agent=dqn", "env.id=LunarLander-v3", LONG_EPISODES),
        "atari": (
            "agent=dqn",
            "env.id=ALE/Breakout-v5",
            "network=atari_cnn",
            "agent.batch_size=2",
            LONG_EPISODES,
        ),
        "lightning-callbacks": (*SAC, "n_seeds=2", *STOCK_CALLBACKS),
        "rmsprop": (*DQN, "optimizer._target_=torch.optim.RMSprop", "optimizer.warmup_opts=100"),
        "exclusive": (*DQN, "env.exclusive=true"),
        **{f"declared-{name}": declared.overrides(name) for name in declared.AGENTS},
        **{
            f"declared-{name}-compiled-packed": (*declared.overrides(name), "compile=true", "n_seeds=2")
            for name in declared.AGENTS
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the cases to run; default: all")
    parser.add_argument("--kills", type=int, default=8, help="per case")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    folder, total = Path(tempfile.mkdtemp(prefix="soak-")), Counter()  # kept if a case fails
    known = cases(write_dataset(folder / "data.npz", seed=0, size=2000))
    for name in args.only or known:
        counts = kill_and_compare(folder / name, known[name], args.kills, f"{name}{args.seed}")
        print(f"{name}: equal after {dict(counts)}", flush=True)
        total += counts
    print(f"All equal after {total.total()} kills: {dict(total)}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
