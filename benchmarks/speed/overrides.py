"""A workload as border-hydra's config."""

from pathlib import Path

from benchmarks.speed.workloads import CAPACITY, PUCKS, TARGET_INTERVAL, WARMUP, Workload


def overrides(workload: Workload, opts: int, data_folder: Path) -> list[str]:
    """Logging keeps its defaults, without uploading. Evaluation is off, as it is in the peers."""
    words = [
        f"agent={workload.agent}",
        f"agent.batch_size={workload.batch_size}",
        f"network.units=[{workload.width},{workload.width}]",
        f"optimizer.lr={workload.lr}",
        "optimizer.schedule=constant",  # as in the peers
        f"trainer.max_opts={opts}",
        "evaluation.episodes=0",
        "logger.mode=offline",
        "device=cpu",
        "threads=1",
    ]
    if rollout := workload.rollout:
        words += [f"trainer.opt_interval={rollout.size}", f"env.n_envs={rollout.n_envs}"]
        words += [f"agent.n_epochs={rollout.epochs}", f"network.activation={rollout.activation}"]
    else:
        words += ["optimizer=adam", "trainer.opt_interval=1"]
        words += [f"trainer.warmup_period={WARMUP}", f"buffer.capacity={CAPACITY}"]
    if workload.agent == "dqn":
        words += ["agent.double_dqn=false", f"agent.soft_update_interval={TARGET_INTERVAL}"]
    if workload.env == PUCKS:
        return [*words, f"env._target_={PUCKS}"]
    if workload.env:
        return [*words, f"env.id={workload.env}", *(["env.vector=native"] if workload.batched else [])]
    return [*words, f"dataset.source='{data_folder / 'dataset.npz'}'", "dataset.holdout=0"]
