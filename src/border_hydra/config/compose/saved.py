"""Composes a config from a saved one, which takes the place of conf/ for `rerun` and `resume`."""

import json
import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from border_hydra.config.checks import ADAMW_FIELDS
from border_hydra.config.compose.folders import CONF_DIR, PRIMARY
from border_hydra.config.compose.hydra_private import Layer
from border_hydra.config.compose.implications import clear_replaced_values, set_default_env
from border_hydra.config.compose.loader import ProjectLoader
from border_hydra.config.compose.overrides import key_of, parse_override
from border_hydra.config.compose.raw import Raw, as_written, escaped, value_at, with_value
from border_hydra.config.patches import merged
from border_hydra.config.paths import keys_mentioning_folder
from border_hydra.config.yaml_file import read_yaml
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")

SCALING_KEYS = ("normalize_obs", "normalize_reward", "clip_normalized")


class SavedLoader(ProjectLoader):
    """Applies overrides to a saved config, whose own text is never interpolated."""

    def __init__(self, saved: Raw, config_dirs: Sequence[Path] = ()) -> None:
        super().__init__(config_dirs)
        self._config_dirs = config_dirs
        self._options: dict[tuple[str | None, str], Raw] = {}  # a sweep switches to each of them many times
        self._saved = self._base = escaped({key: value for key, value in saved.items() if key != "hydra"})

    def rewrite_overrides(self, overrides: list[str], run_mode: RunMode) -> list[str]:
        """Switch the groups in the saved config, which has no defaults list, and leave Hydra the keys."""
        choices = [parsed for parsed in map(parse_override, overrides) if self._is_choice(parsed)]
        base = self._saved
        for choice in sorted(choices, key=lambda parsed: parsed.key_or_group != "agent"):
            if choice.key_or_group == "experiment":
                raise InputError(
                    f"{choice.input_line} cannot be applied to a saved config. Start a new run with it."
                )
            if not choice.is_sweep_override():
                base = self._switched(base, choice)
            elif run_mode == RunMode.RUN:
                raise InputError(f"{choice.input_line} has several values. Add -m to sweep, or give one.")
        keys = [override for override in overrides if parse_override(override) not in choices]
        classes = [parse_override(key).value() for key in keys if key_of(key) == "optimizer._target_"]
        if any(classes) and isinstance(base.get("optimizer"), dict):
            kept = {name: value for name, value in base["optimizer"].items() if name not in ADAMW_FIELDS}
            base = {**base, "optimizer": kept}
        for parsed in map(parse_override, keys):
            if {type(value_at(base, parsed.key_or_group)), type(parsed.value())} == {list, dict}:
                base = with_value(base, parsed.key_or_group, None)  # Hydra would try to merge the two
        self._base = base
        kept_keys = [_resolve_self_reference(base, key) for key in keys if not _deletes_null(base, key)]
        return super().rewrite_overrides(kept_keys, run_mode)

    def cache_key(self) -> str:
        return repr(self._base)

    def arrange(self, layers: list[Layer]) -> list[Layer]:
        self.set_by_user = set()
        hydras = [layer for layer in layers if "hydra" in layer.config]
        masked = [Layer(layer.config_path, OmegaConf.masked_copy(layer.config, "hydra")) for layer in hydras]
        return [*masked, Layer("the saved config", OmegaConf.create(self._base))]

    def postprocess(self, cfg: DictConfig, given: set[str]) -> None:
        clear_replaced_values(cfg, given)
        if {"env", "env._target_"} & set(
            given
        ) and "env.id" not in given:  # an imported run may have no environment
            set_default_env(cfg)

    def _is_choice(self, override: Override) -> bool:
        if override.is_hydra_override() or override.key_or_group == "search":
            return False
        return self.is_group(override.key_or_group) and not isinstance(override.value(), dict)

    def _with_agent(self, base: Raw, fresh: Raw) -> Raw:
        """Replace the agent, actor and critic in `base` with those of the newly composed config `fresh`."""
        parts = ("agent", "actor", "critic")
        rest = {key: value for key, value in base.items() if key not in parts}
        names = [read_yaml(file).get("name") for file in (CONF_DIR / "agent").glob("*.yaml")]
        if rest.get("name") in names:  # so not the user's own
            rest["name"] = fresh["name"]
        # A variant of SAC may reach beyond the agent, and CrossQ and XQC depend on their networks.
        if (fresh["name"] and fresh["name"] in names) or value_at(fresh, "agent.kind") in ("crossq", "xqc"):
            plain = self._compose_option(PRIMARY, "agent=sac")
            for section in ("network", "env", "dataset"):
                own = {
                    key: value for key, value in fresh[section].items() if value != plain[section].get(key)
                }
                rest = merged(rest, {section: own}) if own else rest
        return {key: value for key, value in fresh.items() if key in parts} | rest

    def _switched(self, base: Raw, choice: Override) -> Raw:
        """Return `base` with one group switched to the option that `choice` names."""
        group, line = choice.key_or_group, str(choice.input_line).lstrip("+")
        if choice.is_delete():
            return {key: value for key, value in base.items() if key != group}
        if group == "agent":
            return self._with_agent(base, self._compose_option(PRIMARY, line))
        option = self._compose_option(None, f"+{line}")
        if set(option) != {group} or not isinstance(base.get(group), dict):
            return merged(base, option)
        # The run keeps its value wherever the group's options all agree, such as the rate under another
        # optimizer. Another environment or dataset shares nothing with the old one but its scaling.
        files = map(read_yaml, (CONF_DIR / group).glob("*.yaml"))
        siblings = [option[group], *(each for each in files if "defaults" not in each)]  # not the variants
        kept = {
            key: value
            for key, value in base[group].items()
            if (group not in ("env", "dataset") or key in SCALING_KEYS)
            and key not in ("_target_", "kwargs")
            and all(key in sibling and sibling[key] == option[group][key] for sibling in siblings)
        }
        return {**base, group: {**option[group], **kept}}

    def _compose_option(self, config_name: str | None, override: str) -> Raw:
        if (asked := (config_name, override)) not in self._options:
            cfg = ProjectLoader(self._config_dirs).load_configuration(config_name, [override], RunMode.RUN)
            self._options[asked] = {key: value for key, value in as_written(cfg).items() if key != "hydra"}
        return self._options[asked]


def overrides_for_new_run(saved: Raw, folder: Path | None, overrides: Sequence[str]) -> list[str]:
    """Prepend overrides that point each value naming the old run's `folder`, if known, at the new run's."""
    given = [key_of(override) for override in overrides]
    for key in given:
        if key.startswith("vars.") and not any("${" + key in override for override in overrides):
            raise InputError(
                f"{key} would change no other key, as a saved config holds values and no interpolations. "
                f"Give those keys again, as in 'KEY=${{{key}}}'."
            )
    moved = [
        f"{key}={_as_override(value)}"
        for key, value in (keys_mentioning_folder(escaped(saved), folder) if folder else ())
        if not any(f"{key}.".startswith(f"{name}.") for name in given)
    ]
    return [*moved, *overrides]


def for_new_task(saved: Raw, given: Collection[str], own_env: Raw | None) -> Raw:
    """Drop what a saved config took from its dataset, if the keys `given` change the dataset or the env.

    `own_env` is its `env` section from before its dataset filled that in, where the folder records it.
    """
    new_data, new_env = (
        not {name, key}.isdisjoint(given) for name, key in (("dataset", "dataset.source"), ("env", "env.id"))
    )
    if not (new_data or new_env):
        return saved
    if value_at(saved, "dataset.ref_min_score") is not None:
        log.info("The task changes, so the run's reference scores are not kept.")
        saved = saved | {"dataset": saved["dataset"] | {"ref_min_score": None, "ref_max_score": None}}
    if own_env is not None:
        return saved | {"env": own_env}
    if not new_env and value_at(saved, "dataset.source") and (env_id := value_at(saved, "env.id")):
        raise InputError(
            f"The run's env.id={env_id} may have come from its dataset. Give it again to keep it, or take "
            "the new dataset's with env=default."
        )
    return saved


def _resolve_self_reference(base: Raw, override: str) -> str:
    """Put in the saved value where a key refers to itself, as in `logger.name=${logger.name}-again`."""
    key, value = key_of(override), parse_override(override).value()
    itself, old = "${" + key + "}", value_at(base, key)
    if not (isinstance(value, str) and itself in value):
        return override
    return f"{key}={_as_override(old if value == itself else value.replace(itself, str(old)))}"


def _as_override(value: Any) -> str:
    """Write a plain value in the grammar of Hydra's overrides."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_as_override(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_as_override, value))}]"
    return QuotedString(value, Quote.double).with_quotes() if isinstance(value, str) else json.dumps(value)


def _deletes_null(base: Raw, override: str) -> bool:
    """Return whether the override deletes a key whose value is null, which Hydra would refuse."""
    node: object = base
    for name in key_of(override).split("."):
        node = node.get(name, ...) if isinstance(node, dict) else ...
    return override.startswith("~") and node is None
