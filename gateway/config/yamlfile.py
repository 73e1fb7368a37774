"""Reads a YAML file into values that remember their lines.

A plain scalar is a number, true, false or null only when it is written as JSON would write it. So `NO`,
`01:00`, `007` and `2027-01-02` stay text, and a fraction is a Decimal.
"""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from gateway.config.problems import Problem, ProjectInvalid
from gateway.config.yaml_mistakes import QUOTE_TEMPLATE, syntax_problem
from gateway.expressions.source import Place, Text

# Anchors that repeat each other can unfold a small file into billions of values.
_MOST_VALUES = 200_000
_LARGEST_FILE = 2**20
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][+-]?[0-9]{1,4})?").fullmatch


class Keys(dict[str, Any]):
    def __init__(self, place: Place) -> None:
        self.place = place
        self.key_places: dict[str, Place] = {}


class Items(list[Any]):
    place: Place
    item_places: list[Place]


def read_yaml(path: Path, name: str, problems: list[Problem] | None = None) -> Any:
    """The file's value. `name` is what problems call the file.

    Raises ProjectInvalid. Given `problems`, it adds there instead whatever does not stop the reading.
    """
    source = _text_of(path, name)
    reader = _Reader(name)
    try:
        yaml = YAML(typ="safe", pure=True)
        yaml.composer.warn_double_anchors = False
        documents = [node for node in yaml.compose_all(source) if node.value != ""]
        if len(documents) > 1:
            line = documents[1].start_mark.line + 1
            reader.note(Place(name, line), "a second YAML document starts here", "give it a file of its own")
        value = reader.value(documents[0], reader.place(documents[0])) if documents else None
    except YAMLError as error:
        raise ProjectInvalid([syntax_problem(error, source, name)]) from None
    except (RecursionError, OverflowError):
        fix = "look for an anchor that holds itself, or anchors that repeat each other"
        raise ProjectInvalid([Problem(name, 1, "the file unfolds too far", fix)]) from None
    if reader.problems and problems is None:
        raise ProjectInvalid(reader.problems)
    if problems is not None:
        problems += reader.problems
    return value


def _text_of(path: Path, name: str) -> str:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ProjectInvalid([Problem(name, 0, "the file is larger than 1 MiB", "split it")])
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = Problem(name, line, "the file is not UTF-8 text", "save it with the encoding UTF-8")
    except OSError as error:
        problem = Problem(name, 0, f"the file cannot be read: {error.strerror}", "check its path and rights")
    raise ProjectInvalid([problem])


class Unreadable(str):
    """Stands for a value that has been reported already, so that it is not reported a second time."""


class _Reader:
    def __init__(self, name: str) -> None:
        self.name = name
        self.problems: list[Problem] = []
        self.count = 0

    def place(self, node: Node) -> Place:
        return Place(self.name, node.start_mark.line + 1)

    def note(self, place: Place, message: str, fix: str) -> Unreadable:
        self.problems.append(Problem.at(place, message, fix))
        return Unreadable()

    def value(self, node: Node, place: Place) -> Any:
        """An object or list is placed at the key that holds it."""
        self.count += 1
        if self.count > _MOST_VALUES:
            raise OverflowError
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python/" in str(node.tag):
            fix = "quote a value that starts with `!`; read the environment with `${NAME}`"
            return self.note(self.place(node), "YAML tags have no meaning here", fix)
        if isinstance(node, ScalarNode):
            return self._scalar(node)
        if isinstance(node, MappingNode):
            return self._keys(node, place)
        items = Items(self.value(each, self.place(each)) for each in node.value)
        items.place, items.item_places = place, [self.place(each) for each in node.value]
        return items

    def _scalar(self, node: ScalarNode) -> Any:
        written: str = node.value
        if not node.style and not str(node.tag).endswith(":str"):
            if written in _WORDS:
                return _WORDS[written]
            if match := _NUMBER(written):
                return Decimal(written) if match.lastindex else int(written)
        place = self.place(node)
        return Text(written, place, first_line=place.line + 1 if node.style == "|" else 0)

    def _keys(self, node: MappingNode, place: Place) -> Any:
        keys = Keys(place)
        own: dict[str, Place] = {}
        for key, value in node.value:
            at = self.place(key)
            if not isinstance(key, ScalarNode):
                return self.note(at, "YAML reads an unquoted `{{ }}` as keys, not as text", QUOTE_TEMPLATE)
            if key.value == "<<" and not key.style:
                self._merge(keys, self.value(value, at), at)
            elif key.value in own:
                message = f"duplicate key `{key.value}`, first given on line {own[key.value].line}"
                self.note(at, message, "remove one, or merge the two")
            else:
                name = Text(key.value, at)
                keys[name] = self.value(value, at)
                own[name] = keys.key_places[name] = at
        return keys

    def _merge(self, keys: Keys, merged: Any, at: Place) -> None:
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, Keys):
                self.note(
                    at, "`<<` takes keys to merge", "name an anchor that holds keys, as `<<: *defaults`"
                )
                continue
            for name in other:
                keys.setdefault(name, other[name])
                keys.key_places.setdefault(name, other.key_places[name])
