"""Reading one of Border's YAML files as a config, with line numbers for what is wrong or unused."""

import difflib
import re
import struct
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from border_hydra.config.agents import AgentConfig, AwacConfig, EntCoefMode, IqlConfig
from border_hydra.config.checks import ADAMW_FIELDS
from border_hydra.config.parse import field_types, join, parse, same_word, section_type
from border_hydra.config.parts import ActorConfig, NetworkConfig, OptimizerConfig
from border_hydra.config.run import TrainerConfig
from border_hydra.config.yaml_file import read_text, read_yaml
from border_hydra.errors import InputError, did_you_mean
from border_hydra.interop.border_format import (
    AGENT_MOVED,
    FILLERS,
    RENAMED,
    RETIRED,
    SIZES,
    STRUCTS,
    TRAINER_MOVED,
    VARIANTS,
    border_word,
)

T = TypeVar("T")


class BorderFile:
    """One YAML file of Border's.

    `read` also fills three collections of dotted keys: `unused` keys set nothing, `renamed` keys were read
    under another name, and `missing` keys took their defaults.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        data = read_yaml(path)
        self.data = {} if data is None else data
        self.unused: list[str] = []
        self.missing: list[str] = []
        self.renamed: dict[str, tuple[str, ...]] = {}
        # Only positions are taken from this second pass; `read_yaml` has held the text to its limits.
        root = yaml.compose(read_text(path), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._lines = dict(_key_lines(root, ""))

    def read(self, cls: type[T]) -> T:
        if cls not in STRUCTS and cls not in VARIANTS:
            raise InputError(f"Border has no file for {cls.__name__}.")
        config: T = self._section(cls, self.data, "")
        return config

    def where(self, key: str) -> str:
        """Name the file and the line of a dotted key, or of its nearest parent that the file has."""
        while key and key not in self._lines:
            key = key.rpartition(".")[0]
        return f"{self.path}, line {self._lines[key]}" if key else str(self.path)

    def error(self, key: str, message: str) -> InputError:
        return InputError(f"{self.where(key)}: {message}")

    def mapping(self, data: Any, key: str) -> dict[str, Any]:
        if not isinstance(data, dict):
            raise self.error(
                key, f"{key or 'the file'} must be a section of `key: value` lines, not {data!r:.60}."
            )
        return {str(name): value for name, value in data.items()}

    def refuse_typo(self, name: str, known: Collection[str], key: str = "") -> None:
        if name in known:
            return
        for near in difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.66):
            # One slip, not another word: `log_interval` is no typo of `opt_interval`.
            if sum(line[0] != " " for line in difflib.ndiff(name.lower(), near)) <= 3:
                raise self.error(join(key, name), f"unknown key {join(key, name)}. Did you mean {near}?")

    def _section(self, cls: type, data: Any, key: str) -> Any:
        values: dict[str, Any] = {}
        if cls is NetworkConfig:
            data = self.mapping(data, key)
            values["kind"] = "atari_cnn" if "n_stack" in data or "skip_linear" in data else "mlp"
        elif cls in VARIANTS:
            values["kind"], data, key = self._variant(cls, data, key)
        fields = VARIANTS[cls][values["kind"]] if cls in VARIANTS else STRUCTS[cls]
        written_as = self._match(cls, self.mapping(data, key), fields, key)
        if cls is OptimizerConfig and "lr" not in written_as:
            raise self.error(key, f"{key} has no lr. Give it one, as in `lr: 0.0003`.")

        self.missing += [join(key, name) for name in fields if name not in written_as]
        for name, written in written_as.items():
            part = section_type(field_types(cls)[name])
            if part is None:
                values[name] = _plain(name, data[written])
            elif data[written] is not None:
                values[name] = self._section(part, data[written], join(key, written))
            elif name != "per_config":
                self.missing.append(join(key, name))
        if cls in (AwacConfig, IqlConfig):  # no file says; this is what Border's examples pair them with
            values["actor_config"] = replace(values.get("actor_config", ActorConfig()), kind="mlp3")
        try:
            return parse(cls, values, key)
        except InputError as error:
            # The parser's messages begin with the key at fault.
            blamed = re.split(r"[=\[ ]", str(error))[0].rpartition(".")[2]
            raise self.error(join(key, written_as.get(blamed, blamed)), str(error)) from None

    def _variant(self, cls: type, data: Any, key: str) -> tuple[str, Any, str]:
        """Parse an enum such as `Adam: {lr: 1}`, `Fix: 1` or `Softmax` into its kind, fields and key."""
        words = [border_word(kind) for kind in VARIANTS[cls]]
        choose = f"{key or 'the file'} must be one of {', '.join(words)}"
        if isinstance(data, str):
            data = {data: None}
        if not isinstance(data, dict) or len(data) != 1:
            found = ", ".join(map(str, data)) if isinstance(data, dict) else repr(data)
            raise self.error(key, f"{choose}, with its fields indented below it, not {found or 'empty'}.")
        ((word, content),) = data.items()
        key = join(key, word)
        kind = next((kind for kind in VARIANTS[cls] if same_word(kind, word)), None)
        if kind is None:
            raise self.error(key, f"{choose}, not {word}.{did_you_mean(str(word), words)}")
        if cls is EntCoefMode and not isinstance(content, dict):  # its fields go by position
            fields = VARIANTS[cls][kind]
            items = content if isinstance(content, list) else [content]
            if len(items) != len(fields):
                raise self.error(key, f"{key} must be [{', '.join(fields)}], not {content}.")
            content = dict(zip(fields, items, strict=True))
        return kind, {} if content is None else content, key

    def _match(self, cls: type, data: dict[str, Any], fields: Collection[str], key: str) -> dict[str, str]:
        """Map each field that the section sets to the key that sets it, and record the other keys."""
        written_as = {name: name for name in data if name in fields}
        renamed = RENAMED.get(cls, {})
        for name in data:
            if name in fields:
                continue
            targets = tuple(t for t in renamed.get(name, ()) if t in fields and t not in written_as)
            if targets:
                written_as |= dict.fromkeys(targets, name)
                self.renamed[join(key, name)] = targets
                continue
            if cls is OptimizerConfig and name in (*ADAMW_FIELDS, "wd") and "eps" not in fields:
                raise self.error(join(key, name), f"{name} is a field of AdamW. Remove it, or write AdamW.")
            if name not in field_types(cls):
                self.refuse_typo(name, known_keys(cls), key)
            self.unused.append(join(key, name))
        return written_as


def known_keys(cls: type) -> list[str]:
    """List every key that some version of Border writes for `cls`."""
    fields = STRUCTS.get(cls) or [name for names in VARIANTS[cls].values() for name in names]
    moved = AGENT_MOVED if issubclass(cls, AgentConfig) else TRAINER_MOVED if cls is TrainerConfig else {}
    return [*fields, *FILLERS.get(cls, ()), *RENAMED.get(cls, ()), *moved, *RETIRED]


def _plain(name: str, value: Any) -> Any:
    """Convert a value from Border's way of writing it to the config's."""
    if isinstance(value, list):
        return [_plain("", item) for item in value]
    if isinstance(value, dict) and list(value.values()) == [None]:  # a word written as a tag: !Mse
        return next(iter(value))
    if isinstance(value, bool):
        return ("relu" if value else "none") if name == "activation_out" else value
    if name in SIZES and value == 0:
        return None
    if isinstance(value, float) and abs(value) < 1e38:
        short = float(f"{value:.6g}")  # 0.6000000238418579 is 0.6 after passing through 32 bits
        return short if struct.unpack("f", struct.pack("f", short))[0] == value else value
    return value


def _key_lines(node: yaml.Node | None, key: str) -> Iterator[tuple[str, int]]:
    if node is not None and node.tag.startswith("!"):
        key = join(key, node.tag[1:])
        yield key, node.start_mark.line + 1
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            if isinstance(name, yaml.ScalarNode):
                yield join(key, name.value), name.start_mark.line + 1
                yield from _key_lines(value, join(key, name.value))
