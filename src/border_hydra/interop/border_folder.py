"""Reading a folder of Border's YAML files as a run's config. Nothing here imports torch."""

import dataclasses
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from border_hydra.config.agents import (
    ActorCriticConfig,
    AgentConfig,
    AwacConfig,
    BcConfig,
    DqnConfig,
    IqlConfig,
    IqnConfig,
    SacConfig,
)
from border_hydra.config.compose.composer import compose
from border_hydra.config.parse import parse, same_word
from border_hydra.config.parts import NetworkConfig, OptimizerConfig, parts_of
from border_hydra.config.run import BufferConfig, EvaluationConfig, TrainerConfig
from border_hydra.errors import InputError, did_you_mean
from border_hydra.interop.border_format import (
    AGENT_FILE,
    AGENT_MOVED,
    BUFFER_FILE,
    TRAINER_FILE,
    TRAINER_MOVED,
    VARIANTS,
)
from border_hydra.interop.border_reader import BorderFile, known_keys

Raw = dict[str, Any]

BORDER_AGENTS: dict[str, type[AgentConfig]] = {
    config.kind: config for config in (BcConfig, DqnConfig, IqnConfig, SacConfig, AwacConfig, IqlConfig)
}
# Keys that identify an agent, at the top of the file or in its model_config. The first match wins.
_IDENTIFYING_KEYS = {
    "bc": ("policy_model_config", "action_type"),
    "sac": ("ent_coef_mode",),
    "iql": ("value_config", "tau_iql"),
    "awac": ("inv_lambda", "exp_adv_max", "adv_softmax"),
    "iqn": ("f_config", "m_config", "sample_percents_pred", "sample_percents_tgt", "sample_percents_act"),
    "dqn": ("q_config", "double_dqn", "clip_reward", "clip_td_err"),
}


class BorderExperiment(NamedTuple):
    """A run's config as plain data, with what to tell the user about how Border's files were read."""

    raw: Raw
    notes: list[str]  # what was assumed or renamed
    unused: list[str]


def read_border_folder(folder: Path, agent: str | None = None) -> BorderExperiment:
    """Read the folder's YAML files. `agent` names the agent, for a file whose keys do not identify it."""
    files = _open_files(folder)
    agent_file, trainer_file = files[AGENT_FILE], files.get(TRAINER_FILE)
    config = agent_file.read(BORDER_AGENTS[_agent_kind(agent_file, agent)])
    if isinstance(config, ActorCriticConfig) and config.critic_config.q_config is None:
        raise agent_file.error("critic_config", "q_config is not set. Give critic_config its network.")

    raw = _run_config(config)
    raw["env"]["id"] = None  # Border's files do not name the environment
    raw["dataset"] |= {"holdout": 0.0, "normalize_obs": False}
    raw["env"] |= {"normalize_obs": False, "normalize_reward": False}  # Border scales nothing
    raw["rescale"], raw["buffer"]["n_step"] = False, 1
    notes = []
    for name, section, cls in (
        (TRAINER_FILE, "trainer", TrainerConfig),
        (BUFFER_FILE, "buffer", BufferConfig),
    ):
        if name in files:
            raw[section] |= _plain(files[name].read(cls))
        else:
            notes.append(f"There is no {name}, so {section}.* has the values of agent={config.kind}.")
    raw["trainer"]["warmup_actions"] = "policy"  # Border's way

    taken = {f"trainer.{name}" for name in (trainer_file.data if trainer_file else ())}
    for file, moved in ((agent_file, AGENT_MOVED), (trainer_file, TRAINER_MOVED)):
        for key, target in moved.items():
            if file is not None and key in file.data and target not in taken:
                _move(file, key, target, raw)
                taken.add(target)

    unused = []
    for file in files.values():
        for key, new in file.renamed.items():
            notes.append(f"{file.where(key)}: {key} is read as {', '.join(new)}.")
        if missing := [key for key in file.missing if f"trainer.{key}" not in taken]:
            notes.append(f"{file.path} leaves these at their defaults: {', '.join(missing)}.")
        unused += [f"{file.where(key)}: {key}" for key in file.unused]
    read = {file.path for file in files.values()}
    unused += [str(path) for path in sorted(folder.glob("*.y*ml")) if path not in read]
    return BorderExperiment(raw, notes, unused)


def _open_files(folder: Path) -> dict[str, BorderFile]:
    if not folder.is_dir():
        state = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {state}. Give the folder that holds Border's {AGENT_FILE}.")
    files = {}
    for name in (AGENT_FILE, TRAINER_FILE, BUFFER_FILE):
        paths = [path for path in (folder / name, (folder / name).with_suffix(".yml")) if path.exists()]
        if paths:
            files[name] = BorderFile(paths[0])
    if AGENT_FILE not in files:
        hint = "Give the folder that holds Border's YAML files."
        if (folder / "config.yaml").exists():
            hint = "If it is a run folder already, `border-hydra rerun` and `eval` take it as it is."
        elif (folder.absolute().parent / AGENT_FILE).exists():
            hint = f"Its parent has one: import that, with --weights {folder.absolute().name}."
        raise InputError(f"{folder} has no {AGENT_FILE}. {hint}")
    return files


def _agent_kind(file: BorderFile, stated: str | None) -> str:
    data = file.mapping(file.data, "")
    model = data.get("model_config")
    keys = {*data, *(model if isinstance(model, dict) else ())}
    found = next((kind for kind, telling in _IDENTIFYING_KEYS.items() if keys.intersection(telling)), None)
    if stated is not None and stated not in BORDER_AGENTS:
        raise InputError(
            f"agent={stated} is not one of Border's agents.{did_you_mean(stated, BORDER_AGENTS)}"
        )
    if found and stated and found != stated:
        raise InputError(f"{file.path} holds the keys of {found}, not of agent={stated}. Leave agent= out.")
    if kind := found or stated:
        return kind
    for name in data:
        file.refuse_typo(name, [key for cls in BORDER_AGENTS.values() for key in known_keys(cls)])
    holds = f"its keys ({', '.join(data)}) do not single one out" if data else "it is empty"
    raise InputError(
        f"Cannot tell which agent {file.path} is for: {holds}. Some of Border's examples save only what "
        "differs from their built-in values. Save the whole config from Border, or add "
        f"agent={'|'.join(BORDER_AGENTS)} to take the defaults for whatever the file leaves out."
    )


def _move(file: BorderFile, key: str, target: str, raw: Raw) -> None:
    """Copy a key of Border's file to the dotted key `target`, which is in another section here."""
    file.unused.remove(key)
    if target == "device":
        raw["device"] = _device(file)
        if raw["device"] == "auto" and file.data[key] is not None:
            file.renamed[key] = ("device=auto, which also runs without a GPU",)
        return
    section, name = target.split(".")
    cls = TrainerConfig if section == "trainer" else EvaluationConfig
    try:
        raw[section][name] = getattr(parse(cls, {name: file.data[key]}, section), name)
    except InputError as error:
        raise file.error(key, f"{key} is read as {target}, and {error}") from None
    file.renamed[key] = (target,)


def _device(file: BorderFile) -> str:
    value = file.data["device"]
    word, index = next(iter(value.items())) if isinstance(value, dict) and len(value) == 1 else (value, None)
    if same_word(word, "cpu"):
        return "cpu"
    if value is None or (same_word(word, "cuda") and re.fullmatch(r"[0-9]+", str(index))):
        return f"cuda:{index}" if int(index or 0) else "auto"
    raise file.error("device", f"device must be Cpu, `Cuda: N` or ~, not {value}.")


def _run_config(config: AgentConfig) -> Raw:
    """Build a run's config for this agent. Shared settings go under `optimizer` and `network`."""
    networks = parts_of(config, NetworkConfig)
    optimizers = parts_of(config, OptimizerConfig)
    adamws = [optimizer for optimizer in optimizers if optimizer.kind == "adamw"]
    kind = "adamw" if adamws else "adam"
    raw = compose([f"agent={config.kind}", f"optimizer={kind}", f"network={networks[0].kind}"])

    for name in VARIANTS[OptimizerConfig][kind]:
        raw["optimizer"][name] = _commonest(adamws or optimizers, name)
    raw["optimizer"] |= {"lr": _commonest(optimizers, "lr"), "max_grad_norm": None}
    raw["optimizer"] |= {"schedule": "constant", "final_lr_scale": 0.0}
    if mlps := [network for network in networks if network.kind == "mlp"]:
        raw["network"] |= {"units": _commonest(mlps, "units"), "activation": "relu", "layer_norm": False}
    if networks[0].n_stack is not None:
        raw["env"].setdefault("atari", {})["n_stack"] = networks[0].n_stack

    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if field.name in ("actor_config", "critic_config"):
            name = field.name.removesuffix("_config")
            raw[name] = _as_patch(value, raw[name], raw)
        else:
            raw["agent"][field.name] = _as_patch(value, raw["agent"].get(field.name), raw)
    return raw


def _as_patch(value: Any, composed: Any, raw: Raw) -> Any:
    """Convert `value` to data shaped like `composed`. Optimizers and networks keep only what differs."""
    if not dataclasses.is_dataclass(value):
        return _plain(value)
    composed = composed or {}
    if not isinstance(value, OptimizerConfig | NetworkConfig):
        return {name: _as_patch(inner, composed.get(name), raw) for name, inner in vars(value).items()}
    inherited = _plain(type(value)()) | raw["optimizer" if isinstance(value, OptimizerConfig) else "network"]
    own = _plain(value)
    fields = ("kind", *VARIANTS[type(value)][value.kind])
    return dict.fromkeys(composed) | {name: own[name] for name in fields if own[name] != inherited[name]}


def _commonest(parts: list[Any], name: str) -> Any:
    return _plain(Counter(getattr(part, name) for part in parts).most_common(1)[0][0])


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {name: _plain(inner) for name, inner in vars(value).items()}
    return list(value) if isinstance(value, tuple) else value
