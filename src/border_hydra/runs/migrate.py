"""Turns what an earlier format stored into today's, in memory. No other module knows of earlier formats.

Each file tells its own format, since a folder that was resumed holds files of several.
"""

import copy
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from border_hydra.config.compose.raw import value_at
from border_hydra.config.secrets import fingerprint
from border_hydra.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from border_hydra.envs.spaces import Spaces

FORMAT_VERSION = 8
VERSION_KEY = "format_version"

Data = dict[str, Any]
Arrays = dict[str, "np.ndarray"]

# Format 1 divided by √(variance + ε), and clipped the result.
_EPS, _CLIP = 1e-8, 10.0
_VAST = 2e30  # as a count, it keeps statistics as they are; as a limit, it clips nothing
# Before format 3, only its error told that a run had diverged.
_DIVERGED = re.compile(r"is NaN or infinite|returned (the reward|an observation with) -?(nan|inf|\d)")
_OLD_PREFIX = "input_statistics."

_RECIPE = (  # what format 7 changed in sac_efficient
    {"network.activation", "schedules", "schedules.agent", "schedules.agent.gamma"}
    | {
        f"agent.{name}"
        for name in ("gamma", "ent_coef_mode.entropy_per_dim", "n_updates_per_opt", "policy_delay")
    }
    | {f"critic.{name}" for name in ("tau", "n_atoms", "dynamics_units")}
    | {f"optimizer.{name}" for name in ("kind", "lr", "schedule")}
)
_SINCE_FORMAT_1 = frozenset(
    {"rescale", "action_masks", "cudnn_tf32", "network.kind", "critic.tau", "trainer.warmup_period"}
    | {"dataset.normalize_obs", "dataset.reward_scale", "buffer.per_config.n_opts_final"}
    | {f"agent.{name}" for name in ("saturation_penalty", "conservative_weight", "actor_beta")}
    | {f"agent.{name}" for name in ("n_epochs", "gamma", "gae_lambda")}
    | {f"env.{name}" for name in ("normalize_obs", "normalize_reward", "clip_normalized", "wrappers")}
    | {f"optimizer.{name}" for name in ("lr", "schedule", "schedule_opts", "final_lr_scale")}
    | {f"agent.{name}" for name in ("batch_size", "critic_loss", "soft_update_interval", "policy_delay")}
    | {f"agent.{name}" for name in ("normalize_advantage", "fit_mean", "output_scale", "temperature")}
    | {f"agent.{name}" for name in ("inv_lambda", "exp_adv_max", "critic_beta", "explorer.final_step")}
    | {f"agent.{name}" for name in ("explorer.temperature", "ent_coef_mode.alpha", "ent_coef_mode.initial")}
)
_CHANGED_DEFAULTS = {  # by the format that brought the change
    2: _SINCE_FORMAT_1,
    5: {"trainer.opt_interval", "agent.batch_size"},
    6: {"dataset.episode_ends", "dataset.actions", "dataset.holdout"},
    8: {"schedules.agent.gamma.rise_only", "actor.action_limit.kind", "agent.inv_lambda"},
}
RETUNED = frozenset(_RECIPE).union(*_CHANGED_DEFAULTS.values())  # all that have changed since format 1


def stamped(data: Data) -> Data:
    """A file's content, with today's format."""
    return {VERSION_KEY: FORMAT_VERSION} | {key: value for key, value in data.items() if key != VERSION_KEY}


def check_format(file: Path, version: Any) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"{file} has format_version {version}, and this border-hydra reads up to {FORMAT_VERSION}. "
            "Upgrade border-hydra."
        )


def config(stored: Data, file: Path) -> Data:
    """With every value written out that an earlier format implied."""
    check_format(file, version := stored.get(VERSION_KEY, 1))
    raw = {key: value for key, value in stored.items() if key != VERSION_KEY}
    if version < 3 and (variables := _variables(file.parent)):
        raw["variables"] = variables
    if version < 3 and isinstance(env := raw.get("env"), dict) and "TimeLimit" in str(env.get("wrappers")):
        # The registered time limit held beneath the wrapper's, as it does when gym.make is given None.
        raw["env"] = env | {"kwargs": {"max_episode_steps": None} | (env.get("kwargs") or {})}
    if version < 6 and isinstance(dataset := raw.get("dataset"), dict) and dataset.get("source"):
        raw["dataset"] = {"episode_ends": "guess", "actions": "as_written", "holdout": 0.0} | dataset
        evaluation = raw.get("evaluation") or {}
        if evaluation.get("score") == "eval/estimate" and not raw["dataset"]["holdout"]:
            # It was estimated on the rows that it trained on.
            raw["evaluation"] = {key: value for key, value in evaluation.items() if key != "score"}
    if version > 1:
        return raw
    raw = {"rescale": False, "action_masks": False, "cudnn_tf32": True} | copy.deepcopy(raw)
    agent, env, dataset, trainer = (_section(raw, name) for name in ("agent", "env", "dataset", "trainer"))
    if raw["rescale"] == "auto":
        raw["rescale"] = not any(
            _names_own_class(raw.get(name)) for name in ("agent", "network", "actor", "critic")
        )
    online = dataset.get("source") is None or bool(dataset.get("online"))
    for name in ("normalize_obs", "normalize_reward"):
        env[name] = online and env.get(name, False)
    env["clip_normalized"] = env["normalize_obs"] or env["normalize_reward"]
    dataset.setdefault("normalize_obs", False)
    trainer.setdefault("warmup_period", 0)
    if agent.get("normalize_advantage") is True and "gae_lambda" in agent:
        agent["normalize_advantage"] = "minibatch"
    return raw


def lone_config(stored: Data, file: Path) -> Data:
    """As `config`, for a file outside a run folder. `--cfg job` and W&B write no format, so its keys tell."""
    env, dataset = (part if isinstance(part := stored.get(name), dict) else {} for name in ("env", "dataset"))
    version = 6 if "episode_ends" in dataset else 5 if "clip_normalized" in env else 1
    return config({VERSION_KEY: version} | stored, file)


def outdated_defaults(stored_spaces: Data, asked: Data) -> frozenset[str]:
    """The keys that the command which began a run would now compose otherwise. No resume rewrites spaces."""
    version = stored_spaces.get(VERSION_KEY, 1)
    outdated = frozenset().union(*(keys for since, keys in _CHANGED_DEFAULTS.items() if version < since))
    # An earlier command cannot have named these keys, so they have come from the recipe.
    new_keys = ("critic.dynamics_units", "schedules.agent.gamma.start")
    is_recipe = version < 7 and any(value_at(asked, key) for key in new_keys)
    return outdated | _RECIPE if is_recipe else outdated


def summary(stored: Data) -> Data:
    if stored[VERSION_KEY] == 1 and stored.get("compiled"):
        stored = {"compiler": "inductor"} | stored  # once the only one
    if stored[VERSION_KEY] < 3 and _DIVERGED.search(str(stored.get("error"))):
        stored = stored | {"diverged": True}
    return stored


def spaces(stored: Data, read_config: Callable[[], Data]) -> Data:
    """In format 1, the run's config told whether statistics followed the collected steps."""
    if VERSION_KEY in stored:
        return stored
    env, fixed = read_config()["env"], stored.get("obs_mean") is not None
    of_bytes = fixed and not any(stored["obs_mean"]) and set(stored["obs_std"]) <= {1, 255}
    standardized = env["normalize_obs"] or (fixed and not of_bytes)
    return stored | {
        "standardized": standardized,
        "scaled_bytes": of_bytes and not standardized,
        "scaled_rewards": env["normalize_reward"],
        "clipped": env["clip_normalized"],
    }


def weights(file: Path, read: Callable[[Path], Data], stored_spaces: Data, now: "Spaces") -> Data:
    """The tensors of one of a run's weight files."""
    if VERSION_KEY in stored_spaces:
        return read(file)
    if file.name != "statistics.pt":
        return {key: tensor for key, tensor in read(file).items() if not key.startswith(_OLD_PREFIX)}
    tensors = read(file) if now.clipped or file.exists() else {}  # only running statistics had a file
    if any(key.endswith("_scale") for key in tensors):  # written since, by a resume
        return tensors
    return _scaling({key: tensor.numpy() for key, tensor in tensors.items()}, stored_spaces, now)


def checkpoint(stored: Data, stored_spaces: Data, now: "Spaces") -> Data:
    version = stored.get(VERSION_KEY, 1)
    stored = _checkpoint_of_format_1(stored, stored_spaces, now) if version == 1 else stored
    if version < 4:
        stored = stored | {"member": stored["member"] | {"pending": _as_block(stored["member"]["pending"])}}
    return stored


def _as_block(transitions: list[Data]) -> Data | None:
    """Before format 4, the steps that waited to be stored were a list of single transitions."""
    import numpy as np

    if not transitions:
        return None
    arrays = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    extras = transitions[0].get("extras") or {}
    return {name: np.array([each[name] for each in transitions]) for name in arrays} | {
        "copies": [transitions[0]["env"], transitions[-1]["env"] + 1],
        "extras": {name: np.array([each["extras"][name] for each in transitions]) for name in extras},
        "episodes": [[each["env"], each["episode"]] for each in transitions if each["episode"]],
        "goals": [each["goal"] for each in transitions if each.get("goal")],
    }


def _checkpoint_of_format_1(stored: Data, stored_spaces: Data, now: "Spaces") -> Data:
    clock = {"refill_until": 0, "epochs": [0, "running", stored["clock"]["updates"]]} | stored["clock"]
    member = {"acting_state": {}, "optimizers": {"schedulers": [], "seen": []}} | stored["member"]
    member["statistics"] = _statistics(member.get("statistics"), stored_spaces)
    if stored_spaces.get("obs_mean") is not None:
        _restore_raw_observations(member, stored_spaces, now)
    recorder = {"latest": {}, "over_epoch": {}, "best_score": stored["recorder"]["best_return"]}
    implied: Data = {"logs": {"logged_at": {}, "callback_metrics": {}}, "stop": False, "unstorable": []}
    implied["callback_keys"] = {}
    if now.clipped or (member["envs"] and stored_spaces.get("obs_mean") is not None):
        implied["inexact"] = ["its scaling was converted from format 1, and rounds otherwise"]
    return (
        implied
        | stored
        | {
            "clock": clock,
            "member": member,
            "engine": _engine(stored["engine"], stored_spaces, now),
            "recorder": recorder | stored["recorder"],
        }
    )


def _variables(run_dir: Path) -> Data:
    """Before format 3, the job's folder held the digests of what `hydra.job.env_set` had set."""
    job_dir = run_dir.parent if run_dir.name.startswith("seed-") else run_dir
    try:
        digests = dict(json.loads((job_dir / ".env_set.json").read_bytes()))
        return {name: fingerprint(name, digest) for name, digest in digests.items() if digest}
    except (OSError, ValueError, TypeError):
        return {}


def _section(raw: Data, name: str) -> Data:
    if raw.get(name) is None:
        raw[name] = {}
    return raw[name] if isinstance(raw[name], dict) else {}


def _names_own_class(section: Any) -> bool:
    """Whether it names an agent or a network of the user's own."""
    if not isinstance(section, dict):
        return False
    parts = (part for name, part in section.items() if name != "opt_config")
    return bool(section.get("_target_")) or any(map(_names_own_class, parts))


def _fixed_units(stored_spaces: Data) -> tuple[Any, Any]:
    """The mean and the divisor that format 1 applied to observations as it read them."""
    import numpy as np

    if stored_spaces.get("obs_mean") is None:
        return 0.0, 1.0
    return np.array(stored_spaces["obs_mean"]), np.array(stored_spaces["obs_std"])


def _scaling(old: Arrays, stored_spaces: Data, now: "Spaces") -> Arrays:
    """The buffers of `Scaling`. Running statistics were of observations that the fixed ones had scaled."""
    import numpy as np

    new: Data = {}
    mean, std = _fixed_units(stored_spaces)
    if "obs_var" in old:
        scale = std * np.sqrt(old["obs_var"] + _EPS)
        new = {"obs_mean": mean + std * old["obs_mean"], "obs_scale": scale}
        new |= {"obs_count": old["obs_count"], "obs_limit": _CLIP}
    elif now.standardized and stored_spaces.get("obs_mean") is not None:
        new = {"obs_mean": mean, "obs_scale": std, "obs_count": _VAST, "obs_limit": _VAST}
    if "return_var" in old:
        new |= {name: old[name] for name in ("return_mean", "return_count")}
        new["return_scale"] = np.sqrt(old["return_var"] + _EPS)
    return {name: np.array(value, np.float32) for name, value in new.items()}


def _engine(old: Data, stored_spaces: Data, now: "Spaces") -> Data:
    engine: Data = {"changed_buffers": {}} | old
    if "steps" in old:
        engine["optimizers"] = [{"groups": [{"step": steps}]} for steps in old["steps"]]
        engine["metric_keys"] = [f"/{name}" for name in old["metric_names"]]
    prefix = f"weights.{_OLD_PREFIX}"
    statistics = {key.removeprefix(prefix): t for key, t in old["tensors"].items() if key.startswith(prefix)}
    engine["tensors"] = {key: t for key, t in old["tensors"].items() if not key.startswith(prefix)} | {
        f"weights.scaling.{name}": t for name, t in _scaling(statistics, stored_spaces, now).items()
    }
    return engine


def _statistics(old: Data | None, stored_spaces: Data) -> Data:
    def running(moments: Data | None, offset: Any, unit: Any) -> Data | None:
        if moments is None:
            return None
        waiting, total = moments["waiting"], None
        if moments["totals"]:
            mean, var, count = moments["totals"]
            mean = offset + unit * mean
            total = [count, mean, unit**2 * (var + _EPS), mean, mean]
        raw = offset + unit * waiting if len(waiting) else waiting
        return {"total": total, "waiting": raw, "unpublished": len(waiting)}

    obs, returns = old["moments"] if old else (None, None)
    parts = [running(obs, *_fixed_units(stored_spaces)), running(returns, 0.0, 1.0)]
    return {"running": parts, "so_far": old["so_far"] if old else 0.0, "bound": [0.0, False]}


def _restore_raw_observations(member: Data, stored_spaces: Data, now: "Spaces") -> None:
    """Format 1 kept observations as the fixed statistics had scaled them."""
    import numpy as np

    mean, std = _fixed_units(stored_spaces)
    beside_images = np.ones(len(mean), bool)  # a replay buffer holds images of bytes apart, and raw
    for image in now.images:
        beside_images[image.columns] = not image.of_bytes
    for holder in _holders_of_observations([member["replay"], member["pending"]]):
        for name in ("obs", "next_obs"):
            columns = slice(None) if holder[name].shape[-1] == len(mean) else beside_images
            holder[name] = (mean[columns] + std[columns] * holder[name]).astype(np.float32)
    for env in member["envs"]["envs"] if member["envs"] else ():
        env["checksum"] = None  # it was of the scaled observations


def _holders_of_observations(state: Any) -> Iterator[Data]:
    if isinstance(state, dict) and {"obs", "next_obs"} <= state.keys():
        yield state
    elif isinstance(state, dict | list):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _holders_of_observations(part)
