"""Defines `RunConfig`, the config of a whole run, and its sections."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from border_hydra.config.score import RETURN
from border_hydra.config.values import (
    INCIDENTAL,
    PATH,
    RESUMABLE,
    TEXT,
    UNLEARNED,
    BelowOne,
    Count,
    Fraction,
    Interval,
    Natural,
    NonNegative,
    Positive,
    Range,
)

RECORD_INTERVALS = ("flush_record_interval", "record_compute_cost_interval", "record_agent_info_interval")
IN_MEMORY = "in-memory/"  # the prefix of env.id or dataset.source for an object passed from Python

BATCHED = ("native", "envpool")  # the values of env.vector that step all copies in one call

EpisodeEnds = Literal["terminated", "timeout", "never", "every_row", "guess"]

OFFLINE = "this run is offline, and takes no env steps"
UnusedKeys = tuple[Sequence[str], str]  # keys or sections that have no effect on a run, and why

# The arguments of pl.Trainer that limit training or change its arithmetic.
_LEARNED_FLAGS = (
    *("max_time", "max_epochs", "min_epochs", "max_steps", "min_steps", "limit_train_batches"),
    *("fast_dev_run", "overfit_batches", "precision", "accumulate_grad_batches"),
    *("gradient_clip_val", "gradient_clip_algorithm"),
)


def non_default_keys(at: str, config: object, *names: str) -> list[str]:
    """Return the dotted keys of those named fields of the section `at` that differ from their defaults."""
    return [f"{at}.{name}" for name in names if getattr(config, name) != getattr(type(config), name)]


@dataclass(frozen=True)
class AgentConfig:
    """Holds the fields that every agent has. The config of a user's own agent extends it."""

    kind: ClassVar[str] = "custom"
    actions: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    offline_only: ClassVar[bool] = False
    clones: ClassVar[bool] = False  # it copies the data's actions, and reads neither rewards nor ends
    recurrent: ClassVar[bool] = False  # whether it reads `network.memory`
    privileged_critic: ClassVar[bool] = False  # whether its critics can see more than its actor

    batch_size: Count = 1
    n_updates_per_opt: Count = 1

    @property
    def discount(self) -> float:
        """Return the discount factor that n-step returns are summed with."""
        return float(getattr(self, "gamma", getattr(self, "discount_factor", 1.0)))

    def has_privileged_critic(self, discrete: bool) -> bool:
        """Return whether its critics would use privileged keys, given whether the actions are discrete."""
        return self.privileged_critic

    def with_run_defaults(self, run: "RunConfig") -> Self:
        """Return this config with the fields that follow from the run's other settings filled in."""
        return self

    def check_run(self, run: "RunConfig") -> None:
        """Raise `InputError` if this agent's settings cannot go with the rest of the config."""

    def unused_keys(self, run: "RunConfig") -> Iterator[UnusedKeys]:
        """Yield the keys that this agent ignores as it is configured, each group with the reason."""
        yield from ()

    def unused_with_actions(self, actions: str) -> list[str]:
        """Return the keys that are set, but have no effect with this kind of action."""
        return []

    def max_transitions(self, run: "RunConfig") -> int:
        """Return the most transitions that are in memory at once."""
        return run.buffer.capacity


@dataclass(frozen=True)
class TrainerConfig:
    """Sets the budget, the warm-up and the intervals. An opt is `agent.n_updates_per_opt` updates."""

    max_opts: Interval = field(default=None, metadata=RESUMABLE)
    opt_interval: Count = 1  # null is a rollout that suits the number of copies
    warmup_period: Natural = 0  # null follows the budget
    eval_interval: Interval = field(default=None, metadata=INCIDENTAL)
    save_interval: Interval = field(default=None, metadata=INCIDENTAL)
    flush_record_interval: Interval = field(default=None, metadata=INCIDENTAL)
    record_compute_cost_interval: Interval = field(default=None, metadata=INCIDENTAL)
    record_agent_info_interval: Interval = field(default=None, metadata=INCIDENTAL)
    diagnostics_interval: Interval = field(default=None, metadata=INCIDENTAL)  # in updates
    max_env_steps: Interval = field(default=None, metadata=RESUMABLE)
    eval_env_interval: Interval = field(default=None, metadata=INCIDENTAL)
    warmup_actions: Literal["random", "held", "policy"] = "random"

    def opts_within(self, env_steps: int) -> int:
        """Return how many opts an online run has made after this many env steps."""
        skipped = max(self.warmup_period - 1, 0) // self.opt_interval
        return max(env_steps // self.opt_interval - skipped, 0)


@dataclass(frozen=True)
class CheckpointConfig:
    """Sets how often checkpoints are written, how many are kept, and whether they hold the buffer."""

    minutes: Positive | None = 10.0
    keep: Count = 2
    buffer: bool = True


@dataclass(frozen=True)
class AtariConfig:
    """Configures the preprocessing of Atari games."""

    frame_skip: Count = 4
    n_stack: Count = 4
    noop_max: Natural = 30
    clip_reward: bool = True  # in training alone
    episodic_life: bool = True  # in training alone


@dataclass(frozen=True)
class EnvConfig:
    """Says which environment is made, how it is wrapped, and how many copies collect."""

    id: str | None = None
    # A function that makes the environment. `id` is then only its name.
    _target_: str | None = field(default=None, kw_only=True)
    kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: Count | None = None
    wrappers: tuple[dict[str, Any], ...] = ()  # each a `_target_` and its keyword arguments
    train_wrappers: tuple[dict[str, Any], ...] = field(default=(), kw_only=True)  # around those, in training
    n_envs: Count = 1
    vector: Literal["sync", "subprocess", "native", "envpool"] = field(default="sync", metadata=RESUMABLE)
    info_keys: tuple[str, ...] = field(default=(), metadata=UNLEARNED)
    exclusive: bool = False  # only one instance may exist, which training and evaluation then share
    normalize_obs: bool = True  # by the statistics of the collected steps
    normalize_reward: bool = True  # of a dataset too
    clip_normalized: bool = False  # as VecNormalize: divide by the deviation alone, and clip rewards too
    action_repeat: Count = 1
    privileged: tuple[str, ...] = ()  # the keys of a Dict observation that only critics see
    atari: AtariConfig = field(default_factory=AtariConfig)  # read for ALE games alone

    @property
    def from_python(self) -> bool:
        """Return whether the environment comes from the user's function or object, and not from an id."""
        return self._target_ is not None or str(self.id).startswith(IN_MEMORY)

    @property
    def may_be_batched(self) -> bool:
        return self.from_python or self.vector in BATCHED

    @property
    def n_rows(self) -> int:
        """Return the rows of one block of steps, each of which counts as an env step."""
        return self.n_envs

    def for_training(self) -> Self:
        """Return this config with its `train_wrappers` among the `wrappers`."""
        return replace(self, wrappers=self.wrappers + self.train_wrappers) if self.train_wrappers else self

    def as_section(self) -> dict[str, Any]:
        """Return this config as the plain data that config.yaml holds under `env`."""
        return {key: list(value) if type(value) is tuple else value for key, value in asdict(self).items()}


@dataclass(frozen=True)
class BatchedConfig(EnvConfig):
    """Replaces an `EnvConfig` whose environment has turned out to give many rows in one call."""


@dataclass(frozen=True)
class TeamConfig(BatchedConfig):
    """Describes copies of a PettingZoo `ParallelEnv`, each of which gives a row for each of its agents."""

    n_agents: int = 1

    @property
    def n_rows(self) -> int:
        return self.n_envs * self.n_agents


@dataclass(frozen=True)
class ColumnsConfig:
    """Names a table's columns. One that is not set is looked for under its usual names."""

    observations: str | tuple[str, ...] | None = None
    actions: str | tuple[str, ...] | None = None
    rewards: str | None = None
    episode: str | None = None
    terminals: str | None = None
    timeouts: str | None = None
    step: str | None = None
    propensity: str | None = None  # the probability with which the logged action was taken


@dataclass(frozen=True)
class DatasetConfig:
    """Says which dataset a run learns from, and how."""

    # A dataset may move, since its fingerprint is checked.
    source: str | tuple[str, ...] | None = field(default=None, metadata=PATH | RESUMABLE)
    columns: ColumnsConfig = field(default_factory=ColumnsConfig, metadata=RESUMABLE)
    episode_ends: EpisodeEnds | None = None  # None: as the data shows
    actions: Literal["amounts", "choices", "as_written"] | None = None  # what whole numbers are
    online: bool = False  # also collect from the environment, with the dataset in the buffer
    share: Fraction | None = None  # of each batch, when online; None: rows of both kinds are equally likely
    normalize_obs: bool = True  # by the statistics of its training rows
    reward_scale: float = 1.0
    reward_shift: float = 0.0
    holdout: BelowOne | None = (
        None  # the share of episodes kept out of training; None: by what is judged on them
    )
    ref_min_score: float | None = field(default=None, metadata=UNLEARNED)
    ref_max_score: float | None = field(default=None, metadata=UNLEARNED)


@dataclass(frozen=True)
class PerConfig:
    """Configures prioritized experience replay."""

    alpha: NonNegative = 0.6
    beta_0: Fraction = 0.4
    beta_final: Fraction = 1.0
    n_opts_final: Count | None = 500_000  # None: the budget
    normalize: Literal["all", "batch"] = "all"


@dataclass(frozen=True)
class HerConfig:
    """Configures hindsight experience replay."""

    share: Fraction = 0.8  # of the rows that get another goal; the paper's k is share / (1 − share)


@dataclass(frozen=True)
class BufferConfig:
    """Configures the replay buffer."""

    capacity: Count = 10_000
    seed: Natural = 42  # mixed with the run's seed
    n_step: Annotated[int, Range(1, 10_000)] = 1  # a batch holds this many rows for each sample
    per_config: PerConfig | None = None
    her_config: HerConfig | None = None


@dataclass(frozen=True)
class EvaluationConfig:
    """Says how a policy is evaluated, and which metric is the run's score."""

    episodes: Natural = 10  # 0 turns evaluation off
    seed: Natural = 1_000_000  # episode i is reset with seed + i
    deterministic: bool = True  # false scores the policy with its actions sampled
    epsilon: Fraction = 0.0
    max_episode_steps: Count = 100_000  # ends an episode that the environment never would
    video: bool = field(default=False, metadata=INCIDENTAL)
    score: str = RETURN
    gamma: Fraction = 0.99  # the discount of an estimate
    updates: Count | None = None  # of each of its fits; None: by the horizon
    # name: a patch of `env`, which is evaluated too
    variants: dict[str, dict[str, Any] | None] = field(default_factory=dict, metadata=INCIDENTAL)


@dataclass(frozen=True)
class ScheduleConfig:
    """Moves a scalar from its configured value to another."""

    to: float
    kind: Literal["linear", "cosine", "exponential"] = "linear"
    over: Annotated[float, Range(0, 1, low_open=True)] = 1.0  # the share of the budget that it takes


@dataclass(frozen=True)
class LoggerConfig:
    """Chooses and configures the experiment tracker."""

    kind: Literal["wandb", "tensorboard", "mlflow", "none"] = "wandb"
    project: str | None = field(default=None, metadata=TEXT)
    entity: str | None = field(default=None, metadata=TEXT)
    name: str | None = field(default=None, metadata=TEXT)
    group: str | None = field(default=None, metadata=TEXT)
    tags: tuple[str, ...] = ()
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    log_model: bool = False
    tracking_uri: str | None = field(default=None, metadata=TEXT)


@dataclass(frozen=True)
class InitConfig:
    """Names the run whose weights a new run starts from."""

    run: str | None = field(default=None, metadata=PATH)
    weights: Literal["best", "last"] = "last"


@dataclass(frozen=True)
class RunConfig:
    """Holds a checked config, with `optimizer`, `network`, `actor` and `critic` merged into the agent's."""

    agent: AgentConfig
    agent_target: str | None = None  # `agent._target_`: the user's own agent class
    env: EnvConfig = field(default_factory=EnvConfig)
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    buffer: BufferConfig = field(default_factory=BufferConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig, metadata=INCIDENTAL)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    logger: LoggerConfig = field(default_factory=LoggerConfig, metadata=INCIDENTAL)
    init: InitConfig = field(default_factory=InitConfig)
    schedules: dict[str, ScheduleConfig] = field(default_factory=dict)  # by the scalar's dotted key
    # name: a `_target_` and its keyword arguments
    callbacks: dict[str, Any] = field(default_factory=dict, metadata=RESUMABLE)
    # arguments of pl.Trainer
    lightning: dict[str, Any] = field(default_factory=dict, metadata=INCIDENTAL | {"learned": _LEARNED_FLAGS})
    # the fingerprints of environment variables that the run depends on; None: any value, or none
    variables: dict[str, str | None] = field(default_factory=dict, metadata=INCIDENTAL)
    rescale: bool = True  # whether networks see actions scaled to their bounds
    action_masks: bool = True
    name: str | None = field(default=None, metadata=INCIDENTAL | TEXT)  # what reports call the method
    seed: Natural = 0
    n_seeds: Count = field(default=1, metadata=UNLEARNED)
    device: str = field(default="auto", metadata=INCIDENTAL)
    threads: Count = field(default=1, metadata=INCIDENTAL)
    cudnn_tf32: bool = field(default=False, metadata=UNLEARNED)
    compile: Literal["auto"] | bool = field(default="auto", metadata=UNLEARNED)

    @property
    def label(self) -> str:
        """Return the agent and the task, as they appear in a new run folder's name."""
        agent = (self.agent_target or self.agent.kind).replace(":", ".").rpartition(".")[2]
        return f"{agent}-{self.env.id or 'offline'}"

    @property
    def online(self) -> bool:
        """Return whether the run collects steps from an environment."""
        return self.dataset.source is None or self.dataset.online

    @property
    def normalizes_obs(self) -> bool:
        by_dataset = self.dataset.source is not None and self.dataset.normalize_obs
        return by_dataset or (self.online and self.env.normalize_obs)

    @property
    def dataset_rows_per_batch(self) -> int | None:
        """Return how many rows of each batch come from the dataset, if `dataset.share` fixes that."""
        dataset = self.dataset
        if dataset.share is None or dataset.source is None or not dataset.online:
            return None
        return int(dataset.share * self.agent.batch_size + 0.5)

    @property
    def planned_opts(self) -> int:
        """Return how many opts the budget allows."""
        trainer = self.trainer
        limits = [] if trainer.max_opts is None else [trainer.max_opts]
        if self.online and trainer.max_env_steps is not None:
            limits.append(trainer.opts_within(trainer.max_env_steps))
        return min(limits, default=0)
