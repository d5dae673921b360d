"""Which config fields Border v0.0.8's files have, and how they spell them."""

from border_hydra.config.agents import (
    AwacConfig,
    BcConfig,
    DqnConfig,
    EntCoefMode,
    Explorer,
    IqlConfig,
    IqnConfig,
    IqnModelConfig,
    PolicyModelConfig,
    QModelConfig,
    SacConfig,
    ValueConfig,
)
from border_hydra.config.parts import (
    ActionLimit,
    ActorConfig,
    MultiCriticConfig,
    NetworkConfig,
    OptimizerConfig,
)
from border_hydra.config.run import RECORD_INTERVALS, BufferConfig, PerConfig, TrainerConfig

AGENT_FILE, TRAINER_FILE, BUFFER_FILE = "agent.yaml", "trainer.yaml", "replay_buffer.yaml"

INTERVALS = ("max_opts", "eval_interval", "save_interval", *RECORD_INTERVALS)
SIZES = ("in_dim", "out_dim", "n_stack", "feature_dim")  # 0 in a file: left to the spaces

_BATCHES = ("n_updates_per_opt", "batch_size")
_Q_LEARNING = ("model_config", "soft_update_interval", *_BATCHES, "discount_factor", "tau", "explorer")
_ACTOR_CRITIC = ("actor_config", "critic_config", "gamma", *_BATCHES, "critic_loss")
_ADVANTAGE = ("inv_lambda", "exp_adv_max", "adv_softmax")

# The fields that Border's files have for each config class.
STRUCTS: dict[type, tuple[str, ...]] = {
    TrainerConfig: ("opt_interval", "warmup_period", *INTERVALS),
    BufferConfig: ("capacity", "seed", "per_config"),
    PerConfig: ("alpha", "beta_0", "beta_final", "n_opts_final", "normalize"),
    MultiCriticConfig: ("n_nets", "q_config", "opt_config", "tau"),
    ActorConfig: ("policy_config", "opt_config", "min_log_std", "max_log_std", "action_limit"),
    PolicyModelConfig: ("policy_model_config", "opt_config"),
    QModelConfig: ("q_config", "opt_config"),
    IqnModelConfig: ("feature_dim", "embed_dim", "f_config", "m_config", "opt_config"),
    ValueConfig: ("value_config", "opt_config"),
    BcConfig: ("policy_model_config", "batch_size", "action_type", "record_verbose_level"),
    DqnConfig: (
        *_Q_LEARNING,
        *("clip_reward", "double_dqn", "clip_td_err", "critic_loss", "record_verbose_level"),
    ),
    IqnConfig: (*_Q_LEARNING, "sample_percents_pred", "sample_percents_tgt", "sample_percents_act"),
    SacConfig: (*_ACTOR_CRITIC, "ent_coef_mode"),
    AwacConfig: (*_ACTOR_CRITIC, *_ADVANTAGE),
    IqlConfig: ("value_config", *_ACTOR_CRITIC, *_ADVANTAGE, "tau_iql"),
}

# The fields of each `kind`. A file names the kind as a map of one key; a network's is told by its fields.
VARIANTS: dict[type, dict[str, tuple[str, ...]]] = {
    OptimizerConfig: {"adamw": ("lr", "beta1", "beta2", "eps", "weight_decay"), "adam": ("lr",)},
    Explorer: {"softmax": (), "epsilon_greedy": ("n_opts", "eps_start", "eps_final", "final_step")},
    ActionLimit: {"clamp": ("action_min", "action_max"), "tanh": ("action_scale",)},
    EntCoefMode: {"fix": ("alpha",), "auto": ("target_entropy", "lr")},
    NetworkConfig: {
        "mlp": ("in_dim", "units", "out_dim", "activation_out"),
        "atari_cnn": ("n_stack", "out_dim", "skip_linear"),
    },
}

# Fields that Border must find in a file, though nothing depends on them.
FILLERS: dict[type, dict[str, object]] = {
    BcConfig: {"phantom": None},
    DqnConfig: {"train": False, "phantom": None},
    IqnConfig: {"train": False, "phantom": None},
    AwacConfig: {
        "tau": 0.005,
        "min_lstd": -20.0,
        "max_lstd": 2.0,
        "reward_scale": 1.0,
        "n_critics": 2,
        "seed": None,
    },
}

# Older keys, and the tch back end's, with the fields that they set.
RENAMED: dict[type, dict[str, tuple[str, ...]]] = {
    TrainerConfig: {"max_train_steps": ("max_opts",), "record_interval": RECORD_INTERVALS},
    OptimizerConfig: {"wd": ("weight_decay",)},
}

# Keys of an agent's or a trainer's file that belong to another section here.
AGENT_MOVED = {"device": "device", "min_transitions_warmup": "trainer.warmup_period"}
TRAINER_MOVED = {"eval_episodes": "evaluation.episodes", "n_episodes_per_eval": "evaluation.episodes"}

# Keys that some version of Border writes and that set nothing here.
RETIRED = ("model_dir", "eval_threshold", "sync_interval", "phantom", "train", "amsgrad")


def border_word(word: str) -> str:
    """Spell a name as Border's enums do: `smooth_l1` becomes `SmoothL1`."""
    return {"adamw": "AdamW", "relu": "ReLU"}.get(word) or "".join(map(str.capitalize, word.split("_")))
