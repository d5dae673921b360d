"""Defines `RunConfig`, the config of a whole run, and its sections."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from border_hydra.config.score import RETURN
from border_hydra.config.secrets import referenced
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
    """Holds the fields that every agent has. The config of a user's own agent extends it.

    A field named `gamma` or `discount_factor` also discounts n-step returns.
    """

    kind: ClassVar[str] = "custom"
    actions: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    """The kinds of action that it takes, of `discrete`, `multi_discrete`, `continuous` and `mixed`."""
    offline_only: ClassVar[bool] = False
    """Whether it learns from a dataset alone."""
    clones: ClassVar[bool] = False
    """Whether it copies the data's actions, and reads neither rewards nor ends."""
    recurrent: ClassVar[bool] = False
    """Whether it reads `network.memory`."""
    privileged_critic: ClassVar[bool] = False
    """Whether it takes `env.privileged`. Losses then get whole observations, and `act` and `explore` get 0
    in those keys' columns, which they must not read."""

    batch_size: Count = 1
    """The samples in one update. With a memory, it still counts steps."""
    n_updates_per_opt: Count = 1
    """The updates that make one opt."""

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
    """Sets the budget, the warm-up and the intervals. An opt is `agent.n_updates_per_opt` updates.

    An interval N fires at N, 2N and so on. For a budget or an interval that may be null, 0 and `never`
    mean the same.
    """

    max_opts: Interval = field(default=None, metadata=RESUMABLE)
    """The budget in opts. With both budgets, the first that is reached ends the run."""
    opt_interval: Count = 1
    """The env steps between opts, over all copies. For PPO and PQN it is a rollout, which the copies and
    the batch size must divide; their null is 2,048, or more to give each copy 32."""
    warmup_period: Natural = 0
    """The env steps before the first opt. Null is 5·√(the budget's env steps), up to 10,000."""
    eval_interval: Interval = field(default=None, metadata=INCIDENTAL)
    """The opts between evaluations."""
    save_interval: Interval = field(default=None, metadata=INCIDENTAL)
    """The opts between writing a checkpoint and `last/`, besides `checkpoint.minutes`."""
    flush_record_interval: Interval = field(default=None, metadata=INCIDENTAL)
    """The opts between writing what was gathered, as min, max, mean and median."""
    record_compute_cost_interval: Interval = field(default=None, metadata=INCIDENTAL)
    """The opts between gathering the mean time per opt and per env step."""
    record_agent_info_interval: Interval = field(default=None, metadata=INCIDENTAL)
    """The opts between gathering the latest losses and metrics."""
    diagnostics_interval: Interval = field(default=None, metadata=INCIDENTAL)
    """The updates between recording `diagnostics/`."""
    max_env_steps: Interval = field(default=None, metadata=RESUMABLE)
    """The budget in env steps. On the command line, either budget alone replaces the other; in a file, set
    the other to null."""
    eval_env_interval: Interval = field(default=None, metadata=INCIDENTAL)
    """The env steps between evaluations, so that sweeps over `opt_interval` compare fairly. It and
    `eval_interval` replace each other as the budgets do."""
    warmup_actions: Literal["random", "held", "policy"] = "random"
    """How the warm-up acts. `held` keeps each random action for 32 steps, which gets further where
    momentum matters. `policy` uses the agent's first weights."""

    def opts_within(self, env_steps: int) -> int:
        """Return how many opts an online run has made after this many env steps."""
        skipped = max(self.warmup_period - 1, 0) // self.opt_interval
        return max(env_steps // self.opt_interval - skipped, 0)


@dataclass(frozen=True)
class CheckpointConfig:
    """Sets how often checkpoints are written, how many are kept, and whether they hold the buffer."""

    minutes: Positive | None = 10.0
    """The time between checkpoints. One is also written on a signal and at the end."""
    keep: Count = 2
    """How many are kept."""
    buffer: bool = True
    """Whether collected transitions are saved. Without them, a resume is not exact, and collects for
    `trainer.warmup_period` steps before it updates."""


@dataclass(frozen=True)
class AtariConfig:
    """Configures the preprocessing of Atari games."""

    frame_skip: Count = 4
    """The frames for each action."""
    n_stack: Count = 4
    """The frames in an observation, the oldest first."""
    noop_max: Natural = 30
    """A game starts with 1 to this many no-ops."""
    clip_reward: bool = True
    """Whether training rewards are clipped to ±1."""
    episodic_life: bool = True
    """Whether a lost life is a termination in training. The game goes on."""


@dataclass(frozen=True)
class EnvConfig:
    """Says which environment is made, how it is wrapped, and how many copies collect."""

    id: str | None = None
    """A Gymnasium id, `module:id` to import that module first, or a name alone for its latest version.
    Null is the dataset's environment, or CartPole-v1 without a dataset."""
    _target_: str | None = field(default=None, kw_only=True)
    """A function that returns an environment, a batched one or a PettingZoo `ParallelEnv`. It gets
    `kwargs`, and `num_envs` and `max_episode_steps` if it has those parameters. `id` is then only a name."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """The arguments of the environment's constructor."""
    max_episode_steps: Count | None = None
    """The time limit in the environment's own steps, on Atari after the frame skip. Null is the registered
    one."""
    wrappers: tuple[dict[str, Any], ...] = ()
    """Each is a `_target_` and its arguments, the first innermost. A function is written `{_target_:
    numpy.tanh, _partial_: true}`."""
    train_wrappers: tuple[dict[str, Any], ...] = field(default=(), kw_only=True)
    """Wrappers around those, in training alone. They may not change the spaces' shapes."""
    n_envs: Count = 1
    """The copies that collect. Over all of a run's seeds, there may be 10,000, or 1,000 with
    `vector=subprocess`, or a million in a batched simulator."""
    vector: Literal["sync", "subprocess", "native", "envpool"] = field(default="sync", metadata=RESUMABLE)
    """Where the copies step: in this process, in workers, in the id's own batched implementation or in
    EnvPool. A resume may change only between the first two."""
    info_keys: tuple[str, ...] = field(default=(), metadata=UNLEARNED)
    """Numbers to record from each episode's last `info`."""
    exclusive: bool = False
    """Whether only one instance may exist, which training and evaluation then share. It is refused with
    several seeds or copies, subprocesses, videos, variants and parallel launchers."""
    normalize_obs: bool = True
    """Whether observations are scaled by the statistics of the collected steps."""
    normalize_reward: bool = True
    """Whether rewards, also a dataset's, are divided by the spread of the discounted returns."""
    clip_normalized: bool = False
    """Whether to scale as `VecNormalize` does: by the deviation alone, with rewards clipped to ±10 too. A
    rare large loss then counts for less than it is."""
    action_repeat: Count = 1
    """Takes each action this many times, beneath the wrappers, and adds up the rewards. That is one env
    step. It is refused with masks, as a repeat may have become invalid."""
    privileged: tuple[str, ...] = ()
    """The keys of a `Dict` observation that only critics see. `outer.inner` names a nested one."""
    atari: AtariConfig = field(default_factory=AtariConfig)
    """The preprocessing, which is read for ALE games alone."""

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
    """The observation's column or columns. Null finds `observations`, `obs` or `state`, or `obs_0`,
    `obs_1` and so on. Names ignore case, and may be singular or plural."""
    actions: str | tuple[str, ...] | None = None
    """The action's column or columns. Null finds `actions` or `act`, or `action_0` and so on."""
    rewards: str | None = None
    """What followed the row's action. Null finds `rewards` or `rew`. Cloning needs none."""
    episode: str | None = None
    """The id of the row's episode. Null finds `episode`, `episode_id`, `episode_index` or `trajectory_id`."""
    terminals: str | None = None
    """A flag for a termination. Null finds `terminals`, `terminations` or `terminated`. `done` stands for
    either kind of end."""
    timeouts: str | None = None
    """A flag for a timeout. Null finds `timeouts`, `truncations` or `truncated`."""
    step: str | None = None
    """A number, date or time that orders an episode's rows. With ids, null finds `step`, `timestep` or
    `step_index`."""
    propensity: str | None = None
    """The probability with which the row's action was taken, for estimates. Null finds `propensity`,
    `pscore` or `action_prob`."""


@dataclass(frozen=True)
class DatasetConfig:
    """Says which dataset a run learns from, and how."""

    source: str | tuple[str, ...] | None = field(default=None, metadata=PATH | RESUMABLE)
    """A file, a folder or a Minari id, or a list of them. A path that exists wins over an id, which is
    looked up under `MINARI_DATASETS_PATH`. A resume takes a moved dataset, and refuses a changed one."""
    columns: ColumnsConfig = field(default_factory=ColumnsConfig, metadata=RESUMABLE)
    episode_ends: EpisodeEnds | None = None
    """How episodes end, where the data does not show it. `never` is one process, cut where `step` pauses
    for over 1.5 times its usual wait, or with an uneven clock for over ten times its 90th percentile.
    `every_row` is decisions that do not bear on each other. `guess` takes a greatest length that a tenth
    of the episodes share for a time limit, lets other ends terminate, and steps across gaps."""
    actions: Literal["amounts", "choices", "as_written"] | None = None
    """What whole-number actions are. `as_written` goes by whether the file has `12` or `12.0`. Null goes
    by the agent and the data."""
    online: bool = False
    """Whether to collect from the environment too. The dataset stays in the buffer for the whole run."""
    share: Fraction | None = None
    """Online, the part of each batch that comes from the dataset. With null, all rows are equally likely.
    It is refused with priorities."""
    normalize_obs: bool = True
    """Whether observations are scaled by the statistics of the training rows."""
    reward_scale: float = 1.0
    """Trains on `reward × scale + shift`, in collected steps too. A scale alone matters only under
    `env.normalize_reward=false`."""
    reward_shift: float = 0.0
    """Is added to each reward in training. Reported returns have neither this nor the scale."""
    holdout: BelowOne | None = None
    """The share of episodes kept out of training, the same for every seed. Null is 0.2 with no
    environment, if 50 episodes could support an estimate; otherwise 0.05 in cloning, or 0."""
    ref_min_score: float | None = field(default=None, metadata=UNLEARNED)
    """The return at which `eval/normalized` is 0. Null is Minari's, if it has one."""
    ref_max_score: float | None = field(default=None, metadata=UNLEARNED)
    """The return at which `eval/normalized` is 100."""


@dataclass(frozen=True)
class PerConfig:
    """Configures prioritized experience replay."""

    alpha: NonNegative = 0.6
    """Under `buffer=prioritized`, row i is drawn with P(i) ∝ (|error| + 10⁻⁶)^α (Schaul et al. 2016). A
    new row gets the largest priority so far."""
    beta_0: Fraction = 0.4
    """The first β. A row's loss is weighted by (N·P(i))^−β."""
    beta_final: Fraction = 1.0
    """The β that it moves to, linearly."""
    n_opts_final: Count | None = 500_000
    """The opt at which it gets there. Null is the budget's last."""
    normalize: Literal["all", "batch"] = "all"
    """Whether weights are divided by the largest in the buffer or in the batch."""


@dataclass(frozen=True)
class HerConfig:
    """Configures hindsight experience replay."""

    share: Fraction = 0.8
    """Under `buffer=her`, the chance that a sampled row gets a goal that its episode went on to achieve.
    The paper's k is share / (1 − share)."""


@dataclass(frozen=True)
class BufferConfig:
    """Configures the replay buffer, whose rows are drawn with replacement. PPO and PQN have none."""

    capacity: Count = 10_000
    """The collected transitions that are kept, over all copies. A dataset's rows do not count."""
    seed: Natural = 42
    """Is mixed with the run's seed, for sampling."""
    n_step: Annotated[int, Range(1, 10_000)] = 1
    """The steps in a return, or fewer at an episode's end. There is no off-policy correction."""
    per_config: PerConfig | None = None
    her_config: HerConfig | None = None


@dataclass(frozen=True)
class EvaluationConfig:
    """Says how a policy is evaluated, and which metric is the run's score."""

    episodes: Natural = 10
    """The episodes in an evaluation, up to 100,000. 0 turns it off."""
    seed: Natural = 1_000_000
    """Episode i is reset with this plus i, in every evaluation."""
    deterministic: bool = True
    """False scores the policy with its actions drawn as in training, and makes that the default of
    `load_policy` and the exports."""
    epsilon: Fraction = 0.0
    """The chance of a random action."""
    max_episode_steps: Count = 100_000
    """Ends an episode that the environment never would."""
    video: bool = field(default=False, metadata=INCIDENTAL)
    """Records the first three episodes of each evaluation, up to 3,000 steps each. It needs the `video`
    extra. With no display, MuJoCo needs OSMesa or EGL, which `MUJOCO_GL` chooses between."""
    score: str = RETURN
    """The metric that picks `best/` and scores the job: any under `eval/`, `eval/estimate`, or a held-out
    loss such as `holdout/loss_policy`, which is minimised. A loss compares only runs of one agent, and
    suits BC best."""
    gamma: Fraction = 0.99
    """The discount of `eval/estimate`."""
    updates: Count | None = None
    """The updates of each of its fits. Null is 100 for each step of the horizon."""
    variants: dict[str, dict[str, Any] | None] = field(default_factory=dict, metadata=INCIDENTAL)
    """Patches of `env` by name, which are evaluated too, as `eval/NAME/return`. Each may set `id`,
    `_target_`, `max_episode_steps`, `action_repeat` and `atari`, add `kwargs` and replace `wrappers`."""


@dataclass(frozen=True)
class ScheduleConfig:
    """Moves a scalar of the agent, such as `agent.gamma` or `critic.tau`, after each opt.

    The learning rate has `optimizer.schedule` instead. A changed discount reaches n-step returns and the
    scale of rewards.
    """

    to: float | None = None
    """The value that it ends at, from the configured one. Give this or `start`."""
    start: float | None = None
    """The value that it starts at, to end at the configured one."""
    kind: Literal["linear", "cosine", "exponential"] = "linear"
    """The shape of the way there."""
    over: Annotated[float, Range(0, 1, low_open=True)] = 1.0
    """The share of the budget that it takes. A resume that raises the budget stretches it."""
    rise_only: bool = False
    """Keep the configured value throughout if the schedule would lower it."""

    @property
    def other_end(self) -> float:
        """The first or the last value, whichever is not the configured one."""
        value = self.start if self.to is None else self.to
        assert value is not None
        return value


@dataclass(frozen=True)
class LoggerConfig:
    """Chooses and configures the experiment tracker."""

    kind: Literal["wandb", "tensorboard", "mlflow", "none"] = "wandb"
    """The tracker, which `logger=` chooses."""
    project: str | None = field(default=None, metadata=TEXT)
    """The W&B project or MLflow experiment. Null is `WANDB_PROJECT`, or `border-hydra`."""
    entity: str | None = field(default=None, metadata=TEXT)
    """The W&B team or user. Null is `WANDB_ENTITY`, or your default."""
    name: str | None = field(default=None, metadata=TEXT)
    """The run's name. Null is `WANDB_NAME`, or comes from its folder."""
    group: str | None = field(default=None, metadata=TEXT)
    """The W&B group, or MLflow's `group` tag. Null is `WANDB_RUN_GROUP`, the sweep, or the folder of an
    `n_seeds` job."""
    tags: tuple[str, ...] = ()
    """The run's tags."""
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    """`auto` follows `WANDB_MODE`, and is otherwise online once you have logged in. `offline` also keeps
    MLflow in the run folder."""
    log_model: bool = False
    """Whether to store the model as a W&B artifact at the end, or `best/` in MLflow."""
    tracking_uri: str | None = field(default=None, metadata=TEXT)
    """MLflow's server or database. Null is `MLFLOW_TRACKING_URI`, or the run folder. A password in it is
    refused, as the config is saved."""


@dataclass(frozen=True)
class InitConfig:
    """Names the run whose weights a new run starts from."""

    run: str | None = field(default=None, metadata=PATH)
    """A run folder or a `wandb://` address. Its scaling comes along, so its action bounds must be this
    task's. Add `trainer.warmup_actions=policy` to collect with its weights from the start."""
    weights: Literal["best", "last"] = "last"
    """Which of its weights to load."""


@dataclass(frozen=True)
class RunConfig:
    """Holds a run's checked config. `optimizer`, `network`, `actor` and `critic` are merged into the
    agent's.

    The section `vars` holds values of your own for interpolation, as in `vars.width=64
    'network.units=[${vars.width}]'`.
    """

    agent: AgentConfig
    agent_target: str | None = None
    """An agent class of your own, as `MODULE.CLASS`."""
    env: EnvConfig = field(default_factory=EnvConfig)
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    buffer: BufferConfig = field(default_factory=BufferConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig, metadata=INCIDENTAL)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    logger: LoggerConfig = field(default_factory=LoggerConfig, metadata=INCIDENTAL)
    init: InitConfig = field(default_factory=InitConfig)
    schedules: dict[str, ScheduleConfig] = field(default_factory=dict)
    """A schedule for each scalar that has one, by its dotted key."""
    callbacks: dict[str, Any] = field(default_factory=dict, metadata=RESUMABLE)
    """Lightning callbacks by name, each a `_target_` and its arguments. Null removes one."""
    lightning: dict[str, Any] = field(default_factory=dict, metadata=INCIDENTAL | {"learned": _LEARNED_FLAGS})
    """Arguments of `pl.Trainer`. Limits such as `max_time` work within the budget. Those for devices,
    precision, clipping, accumulation and validation are refused, since other keys set these."""
    variables: dict[str, str | None] = field(default_factory=dict, metadata=INCIDENTAL)
    """Written for you: a short hash of each environment variable that the run depends on. `resume` and
    `rerun` stop if one differs, unless its entry is null. A credential only has to be set."""
    rescale: bool = True
    """Whether networks see actions scaled to their bounds."""
    action_masks: bool = True
    """Whether the environment's masks are heeded and, offline, only the data's actions are taken."""
    name: str | None = field(default=None, metadata=INCIDENTAL | TEXT)
    """What reports call this method. Null is its agent."""
    seed: Natural = 0
    """The seed of the weights, the environments and all sampling."""
    n_seeds: Count = field(default=1, metadata=UNLEARNED)
    """Trains this many seeds from `seed` on as one pack, up to 1,000."""
    device: str = field(default="auto", metadata=INCIDENTAL)
    """`cpu`, `cuda`, `cuda:N` or `auto`. That takes a GPU for convolutions, or if batch size × parameters
    × members reaches 20 million, or 200 million in an eager run. Both thresholds are estimates."""
    threads: Count = field(default=1, metadata=INCIDENTAL)
    """PyTorch's threads. Small batches gain nothing from more."""
    cudnn_tf32: bool = field(default=False, metadata=UNLEARNED)
    """True lets a GPU's convolutions and recurrent layers round their inputs to TF32, as PyTorch otherwise
    does. That can be faster."""
    compile: Literal["auto"] | bool = field(default="auto", metadata=UNLEARNED)
    """`auto` compiles natively from 2,000 planned updates over all members, or fewer with batches above
    256, and with Inductor from 15,000."""

    @property
    def label(self) -> str:
        """Return the agent and the task, as they appear in a new run folder's name."""
        agent = (self.agent_target or self.agent.kind).replace(":", ".").rpartition(".")[2]
        return f"{agent}-{self.env.id or 'offline'}"

    @cached_property
    def secret_variables(self) -> list[str]:
        """Return the environment variables whose values the user's code gets, and no file may."""
        return referenced(asdict(self))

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
