"""Importing a Border folder as a run folder. Without weights this needs no torch and no environment."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from border_hydra.config.agents import ActorCriticConfig, IqnConfig
from border_hydra.config.compose.composer import apply_overrides
from border_hydra.config.compose.overrides import key_of
from border_hydra.config.paths import pin_paths
from border_hydra.config.resolve import resolve
from border_hydra.config.run import RunConfig
from border_hydra.errors import InputError
from border_hydra.export.output import check_free, new_folder
from border_hydra.interop.border_folder import read_border_folder
from border_hydra.interop.border_notes import MLP2_NOTE, atari_note
from border_hydra.interop.border_weights import actor_kind, find_weights
from border_hydra.runs.folder import RunFolder

if TYPE_CHECKING:
    from border_hydra.envs.spaces import Spaces


class Imported(NamedTuple):
    config: RunConfig
    weights: dict[str, Path]  # where `best` and `last` came from
    notes: list[str]
    unused: list[str]


def import_border(
    source: Path,
    out: Path,
    overrides: Sequence[str] = (),
    weights: str | None = None,
    trust: bool = False,
    input_order: Sequence[str] | None = None,
) -> Imported:
    """Write a run folder at `out`. `weights` names the subfolder to take weights from, or is "none"."""
    check_free(out, folder=True)
    agents = [override.partition("=")[2].lower() for override in overrides if key_of(override) == "agent"]
    raw, notes, unused = read_border_folder(source, agents[-1] if agents else None)
    is_atari = "atari" in raw["env"]  # which an AtariCnn's n_stack puts there
    folders = find_weights(source, weights)
    if input_order is not None and not folders:
        raise InputError("--input-order describes weights, and none are being imported. Leave it out.")
    if folders and raw["agent"]["kind"] == IqnConfig.kind:
        raise InputError(
            f"{folders['best']} holds weights, but Border's IQN weights cannot be read here. "
            "Add --weights none to import the config alone."
        )
    if raw.get("actor"):
        if folders:
            raw["actor"]["kind"] = actor_kind(folders["best"]) or raw["actor"]["kind"]
        elif not {"actor", "actor.kind"} & set(map(key_of, overrides)):
            notes.append(f"Only weights tell Mlp2 from Mlp3. actor.kind={raw['actor']['kind']} is assumed.")
    raw = apply_overrides(raw, [override for override in overrides if key_of(override) != "agent"])
    config = resolve(raw, training=False)
    raw = pin_paths(raw)
    if is_atari and (note := atari_note(config.env)):
        notes.append(note)

    with new_folder(out) as staging:
        run = RunFolder(staging)
        if folders:
            _write_weights(run, config, _spaces(config, raw, folders["best"], trust), folders, input_order)
            if isinstance(config.agent, ActorCriticConfig) and config.agent.actor_config.kind == "mlp2":
                notes.append(MLP2_NOTE)
        run.write_config(raw)
        counts = {"opt_steps": 0, "env_steps": 0, "eval_return": None, "best_eval_return": None}
        run.write_summary({"status": "finished", **counts, "imported_from": str(source.resolve())})
    return Imported(config, folders, notes, unused)


def _spaces(config: RunConfig, raw: dict[str, Any], weights: Path, trust: bool) -> "Spaces":
    """Find the spaces that the weights are for. A dataset's environment is written into `raw`, for `eval`."""
    from border_hydra.datasets.formats.minari_env import with_user_settings
    from border_hydra.datasets.load import describe_dataset
    from border_hydra.envs.probe import env_spaces

    if config.env.id is not None:
        return env_spaces(config.env)
    if config.dataset.source is not None:
        info = describe_dataset(config.dataset, trust)
        if info.env is not None:
            env = with_user_settings(info.env, config.env)
            raw["env"] = env.as_section()
            return env_spaces(env)
        if info.spaces is not None:
            return info.spaces
    raise InputError(
        f"{weights} holds weights, and Border's files do not say which environment they are for. Add "
        "env.id=ID, or --weights none to import the config alone."
    )


def _write_weights(
    run: RunFolder,
    config: RunConfig,
    spaces: "Spaces",
    folders: dict[str, Path],
    input_order: Sequence[str] | None,
) -> None:
    from border_hydra.agents.core.build import build_agent
    from border_hydra.agents.core.weights import save_weights
    from border_hydra.interop.border_inputs import check_order_is_known, input_columns
    from border_hydra.interop.border_tensors import load_border_weights

    if input_order is None:
        check_order_is_known(spaces.observation)
    columns = None if input_order is None else input_columns(spaces.observation, input_order)
    try:
        agent = build_agent(config, spaces, config.seed)
    except InputError as error:
        raise InputError(
            f"The agent does not fit {config.env.id or 'the dataset'}, {spaces}: {error}"
        ) from error
    for name, folder in folders.items():
        load_border_weights(agent, folder, columns)
        run.write_weights(name, partial(save_weights, agent))
    run.write_spaces(spaces)
