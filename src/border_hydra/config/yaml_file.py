"""Reads YAML that may come from anyone, and writes YAML that reads back the same."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from border_hydra.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with every alias expanded

_TAG = "tag:yaml.org,2002:"
# YAML 1.2's plain scalars. PyYAML follows 1.1, where 1e-4 is text, `no` is false and 010 is eight.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


def read_yaml(path: Path | str) -> Any:
    """Read a file as plain data. `!Adam {lr: 1}` becomes a map of one key, and `${...}` stays text."""
    text = read_text(path)
    try:
        _check_limits(text, path)
        return yaml.load(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}. {_fix(text, error)}") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None


def _fix(text: str, error: yaml.MarkedYAMLError) -> str:
    """Advise on a syntax error, naming any character on its line that an editor does not show."""
    line = "".join(text.split("\n")[error.problem_mark.line :][:1]) if error.problem_mark else ""
    for character, name in (("\t", "tab"), ("\xa0", "no-break space")):
        if character in line:
            return f"Replace the {name} there with ordinary spaces."
    return "Correct the YAML there."


def read_text(path: Path | str) -> str:
    """Read a YAML file's text, as UTF-8 or in the Unicode encoding that its byte-order mark gives."""
    try:
        if not Path(path).is_file():  # opening a pipe would block
            raise InputError(f"{path} {'is not a file' if Path(path).exists() else 'does not exist'}.")
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit for a YAML file, {MAX_BYTES:,} bytes.")
    try:
        text: str = yaml.reader.Reader(data).prefix(len(data))
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":  # it was decoded, and holds a control character
            raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None
        raise InputError(f"{path} is not UTF-8 text (byte {error.position}). Save it as UTF-8.") from None
    return text.removeprefix("\ufeff").removesuffix("\0")


def empty_keys(path: Path | str) -> list[tuple[str, ...]]:
    """List the path of each key that has nothing written after it, not even null."""

    def walk(node: yaml.Node | None, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                yield from walk(value, (*above, str(key.value)))
        elif node is not None and node.tag == _TAG + "null" and node.value == "":
            yield above

    return [keys for keys in walk(yaml.compose(read_text(path), Loader=_Loader), ()) if keys]


def dump_yaml(data: Any) -> str:
    """Return plain data as YAML, with its keys in their order."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


@dataclass
class _Extent:
    """Holds the size of a YAML node once its aliases are expanded."""

    values: int = 1
    characters: int = 0
    depth: int = 0
    anchor: str | None = None


def _check_limits(text: str, path: Path | str) -> None:
    """Refuse YAML that is too deep or too large. It reads the parser's events, so nothing is built yet."""
    anchors: dict[str, _Extent] = {}
    stack = [_Extent()]
    for event in yaml.parse(text, Loader=_Loader):
        where = f"{path}, line {event.start_mark.line + 1}" if event.start_mark else path
        if isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor or "", None)
            stack.append(_Extent(anchor=event.anchor))
            node = _Extent(values=0, depth=-1)
        elif isinstance(event, yaml.CollectionEndEvent):
            node = stack.pop()
        elif isinstance(event, yaml.ScalarEvent):
            node = _Extent(characters=len(event.value), anchor=event.anchor)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"{where}: the alias *{event.anchor} is undefined or contains itself.")
            node = anchors[event.anchor]
        else:
            continue
        if node.anchor:
            anchors[node.anchor] = node
        parent = stack[-1]
        parent.values += node.values
        parent.characters += node.characters
        parent.depth = max(parent.depth, node.depth + 1)
        if len(stack) - 1 + node.depth > MAX_DEPTH or len(stack) - 1 > MAX_DEPTH:
            raise InputError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels.")
        if parent.values > MAX_VALUES or parent.characters > MAX_BYTES:
            raise InputError(
                f"{where}: with its aliases expanded, the file passes the limit of {MAX_VALUES:,} values "
                f"or {MAX_BYTES:,} characters."
            )


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Loads YAML 1.2's plain values, and refuses duplicate keys."""

    def construct_document(self, node: yaml.Node) -> Any:
        _refuse_duplicates(node)  # before `<<` merges keys in, which may be overridden
        return super().construct_document(node)

    def construct_decimal(self, node: yaml.Node) -> int:
        return int(self.construct_scalar(node).replace("_", ""))

    def construct_tagged(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {tag: self.construct_mapping(node, deep=True)}
        if isinstance(node, yaml.SequenceNode):
            return {tag: self.construct_sequence(node, deep=True)}
        plain = not getattr(node, "style", None)
        inner = yaml.ScalarNode(self.resolve(yaml.ScalarNode, node.value, (plain, False)), node.value)
        return {tag: self.construct_object(inner)}


def _refuse_duplicates(node: yaml.Node) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_duplicates(item)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in lines:
                    problem = f"duplicate key {key.value}, first set on line {lines[key.value]}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                lines[key.value] = key.start_mark.line + 1
            _refuse_duplicates(value)


class _Dumper(yaml.SafeDumper):
    """Quotes any text that YAML 1.1 or 1.2 would read as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_items(self, items: Any) -> yaml.Node:
        flat = not any(isinstance(item, dict | list | tuple) for item in items)
        return self.represent_sequence(_TAG + "seq", items, flow_style=flat)


_Loader.yaml_implicit_resolvers = {}
_Loader.yaml_constructors = {
    tag: construct
    for tag, construct in yaml.SafeLoader.yaml_constructors.items()
    if tag is None or tag.removeprefix(_TAG) in ("null", "bool", "float", "str", "seq", "map")
}
_Loader.add_constructor(_TAG + "int", _Loader.construct_decimal)
_Loader.add_multi_constructor("!", _Loader.construct_tagged)
_Dumper.add_representer(list, _Dumper.represent_items)
_Dumper.add_representer(tuple, _Dumper.represent_items)
for _name, _pattern in _SCALARS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})\\Z"), None)
