"""Writing a config as the text of one of Border's YAML files."""

import dataclasses
from typing import Any

import yaml

from border_hydra.config.agents import AgentConfig, DqnConfig, EntCoefMode, IqnConfig
from border_hydra.config.parse import join
from border_hydra.config.parts import ActionLimit, MultiCriticConfig, NetworkConfig, OptimizerConfig
from border_hydra.config.values import BORDER_NEVER
from border_hydra.errors import InputError
from border_hydra.interop.border_format import FILLERS, INTERVALS, SIZES, STRUCTS, VARIANTS, border_word

# Border trains without these. Leaving one out changes no network's output.
_TRAINING_ONLY = (
    *("schedule", "max_grad_norm", "n_step", "her_config", "n_updates_per_opt"),
    *("max_env_steps", "eval_env_interval"),
    *("policy_delay", "actor_value", "n_min", "dropout", "initial", "temperature", "fit_mean"),
)
_OWN_KEYS = {"agent.actor_config": "actor", "agent.critic_config": "critic"}


def border_text(config: Any, key: str = "", device: str = "cpu") -> tuple[str, list[str]]:
    """Return the YAML, and the settings left out of it as `key=value`. `key` names the config in messages."""
    writer = _Writer(tch=isinstance(config, IqnConfig))
    data = writer.section(config, key)
    if isinstance(config, AgentConfig):
        data["device"] = {"Cuda": int(device.partition(":")[2] or 0)} if device.startswith("cuda") else "Cpu"
    data |= FILLERS.get(type(config), {})
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, explicit_start=True), writer.left_out


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "~"))


class _Writer:
    def __init__(self, tch: bool) -> None:
        self.tch = tch  # IQN is in Border's tch back end alone, which spells two fields differently
        self.left_out: list[str] = []

    def section(self, config: Any, key: str) -> dict[str, Any]:
        cls, key = type(config), _OWN_KEYS.get(key, key)
        if cls not in STRUCTS and cls not in VARIANTS:
            raise InputError(f"Border has no file for {cls.__name__}.")
        if cls is NetworkConfig and config.kind == "auto":  # with no spaces to decide it
            config = dataclasses.replace(config, kind="mlp")
        _refuse_inexpressible(config, key, self.tch)
        fields = VARIANTS[cls][config.kind] if cls in VARIANTS else STRUCTS[cls]
        self.left_out += [
            f"{join(key, field.name)}={getattr(config, field.name)}"
            for field in dataclasses.fields(config)
            if field.name in _TRAINING_ONLY
            and field.name not in fields
            and getattr(config, field.name) != field.default
            and (field.name != "temperature" or config.kind == "softmax")
        ]
        data = {name: self._value(name, getattr(config, name), join(key, name)) for name in fields}

        if self.tch and "activation_out" in data:
            data["activation_out"] = config.activation_out == "relu"
        if self.tch and cls is OptimizerConfig and config.kind == "adamw":
            data |= {"wd": data.pop("weight_decay"), "amsgrad": False}
        if cls is EntCoefMode:
            if config.kind == "auto" and config.target_entropy is None and config.entropy_per_dim != -1:
                self.left_out.append(f"{join(key, 'entropy_per_dim')}={config.entropy_per_dim}")
            return {"Fix": config.alpha} if config.kind == "fix" else {"Auto": list(data.values())}
        return {border_word(config.kind): data} if cls in VARIANTS and cls is not NetworkConfig else data

    def _value(self, name: str, value: Any, key: str) -> Any:
        if dataclasses.is_dataclass(value):
            return self.section(value, key)
        if name in INTERVALS:
            return value or BORDER_NEVER
        if name in SIZES:
            return value or 0
        if isinstance(value, str):
            return border_word(value)
        return list(value) if isinstance(value, tuple) else value


def _refuse_inexpressible(config: Any, key: str, tch: bool) -> None:
    """Refuse a setting that Border lacks and that changes what the networks compute."""
    match config:
        case NetworkConfig(_target_=str()):
            name, reason = "_target_", "it has its own networks alone"
        case NetworkConfig(kind="cnn" | "simba" | "xqc"):
            name, reason = "kind", "it has no such network"
        case NetworkConfig(kind="mlp", layer_norm=True):
            name, reason = "layer_norm", "its Mlp has no normalisation"
        case NetworkConfig(kind="mlp", batch_renorm=True):
            name, reason = "batch_renorm", "its Mlp has no normalisation"
        case NetworkConfig(kind="atari_cnn", conv_norm=True):
            name, reason = "conv_norm", "its AtariCnn has no normalisation"
        case NetworkConfig(memory="gru" | "lstm"):
            name, reason = "memory", "its networks have none"
        case MultiCriticConfig(n_atoms=int()):
            name, reason = "n_atoms", "its critics put out the values themselves"
        case MultiCriticConfig(dynamics_units=[_, *_]):
            name, reason = "dynamics_units", "its critics have no model"
        case DqnConfig(dueling=True) | IqnConfig(dueling=True):
            name, reason = "dueling", "its networks put out the values themselves"
        case NetworkConfig(kind="mlp") if config.activation != "relu":
            name, reason = "activation", "its Mlp has ReLU between layers"
        case NetworkConfig(kind="mlp", activation_out="tanh" | "sigmoid") if tch:
            name, reason = "activation_out", "IQN's Mlp ends in ReLU or nothing"
        case ActionLimit(kind="tanh", action_scale=None) if {config.action_min, config.action_max} != {None}:
            name = "action_max" if config.action_min is None else "action_min"
            reason = "its Tanh takes a scale"
        case _:
            return
    raise InputError(
        f"Border cannot express {join(key, name)}={getattr(config, name)}: {reason}. "
        "Train without it, or export with --format onnx or numpy."
    )
