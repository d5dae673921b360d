"""A recorded Atari environment in terms of `env.atari`, since ours always does its own preprocessing."""

import json
import logging
from pathlib import Path
from typing import Any

from border_hydra.config.run import EnvConfig

log = logging.getLogger("border_hydra")

ENTRY_POINTS = ("ale_py.env:AtariEnv", "shimmy.atari_env:AtariEnv")  # the second is Gymnasium 0.29's
_PREPROCESSING = ("AtariPreprocessing", "FrameStackObservation", "GrayscaleObservation", "ResizeObservation")


def is_atari(spec: dict[str, Any]) -> bool:
    return spec.get("entry_point") in ENTRY_POINTS


def check_frame_skip(metadata: dict[str, Any], env: EnvConfig, source: str) -> None:
    """Data and environment can show the same pictures while an action lasts longer in one of them."""
    spec = json.loads(metadata.get("env_spec") or "{}")
    if not is_atari(spec) or not isinstance(skip := spec["kwargs"].get("frameskip", 4), int):
        return
    for wrapper in spec.get("additional_wrappers") or []:
        if wrapper["kwargs"] is None:  # it may skip frames too
            return
        if wrapper["entry_point"].endswith(":AtariPreprocessing"):
            skip *= wrapper["kwargs"]["frame_skip"]
    if skip != env.atari.frame_skip:
        log.warning(
            "%s was recorded at %d frame(s) a step, but env.atari.frame_skip is %d. "
            "Add ++env.atari.frame_skip=%d.",
            source,
            skip,
            env.atari.frame_skip,
            skip,
        )


def atari_fields(fields: dict[str, Any], source: Path) -> dict[str, Any]:
    """The fields of an `EnvConfig`, from those that describe the environment as Gymnasium built it."""
    kwargs = dict(fields["kwargs"])
    skip = kwargs.pop("frameskip", 4)
    if isinstance(skip, list):  # drawn at each step, below the second number
        low, high = skip
        skip = (low + high - 1) // 2
        log.warning("%s skips %d to %d frames at random. Here it is always %d.", source, low, high - 1, skip)
    if kwargs.get("obs_type") == "ram":
        return fields | {"kwargs": kwargs, "atari": {"frame_skip": skip}}

    kwargs.pop("obs_type", None)
    atari, others = {"frame_skip": skip, "noop_max": 0}, []
    for wrapper in fields["wrappers"]:
        name = wrapper["_target_"].rpartition(".")[2] if wrapper["_target_"].startswith("gymnasium.") else ""
        if name == "AtariPreprocessing":
            atari |= {"frame_skip": skip * wrapper["frame_skip"], "noop_max": wrapper["noop_max"]}
        elif name == "FrameStackObservation":
            atari["n_stack"] = wrapper["stack_size"]
        elif name not in _PREPROCESSING:
            others.append(wrapper)
    return fields | {"kwargs": kwargs, "atari": atari, "wrappers": others}
