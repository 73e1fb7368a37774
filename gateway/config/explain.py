"""Puts pydantic's findings in the words of someone who writes YAML, at the line that they are about.

A value is never quoted: it may have come from a secret.
"""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gateway.config.problems import Problem
from gateway.config.variables import StandIn
from gateway.config.yamlfile import Items, Keys, Unreadable
from gateway.expressions.errors import Invalid, Several
from gateway.expressions.source import NOWHERE, Place
from gateway.util.spelling import nearest

Location = tuple[int | str, ...]

_WANTED = {
    "string": ("text", "write one value, in quotes if it holds symbols"),
    "path": ("a file's path", "write it relative to the project's folder"),
    "int": ("a whole number", "write it as in `4`"),
    "float": ("a number", "write it as in `0.25`"),
    "decimal": ("a number", "write it as in `0.25`"),
    "finite": ("a number", "write it as in `0.25`"),
    "bool": ("true or false", "write `true` or `false`"),
    **dict.fromkeys(
        ("tuple", "list", "frozen", "set"), ("a list", "start each item with `- `, or write `[a, b]`")
    ),
    "dict": ("keys with values", "write `key: value` lines under it, or `{key: value}`"),
}
# By the kind of error; the fix is filled from its context.
_LIMITS = {
    "greater_than": ("is out of range", "make it above {gt:g}"),
    "greater_than_equal": ("is out of range", "make it at least {ge:g}"),
    "less_than": ("is out of range", "make it below {lt:g}"),
    "less_than_equal": ("is out of range", "make it at most {le:g}"),
    "too_short": ("is too short", "give it a length of at least {min_length}"),
    "too_long": ("is too long", "give it a length of at most {max_length}"),
    "pattern_mismatch": ("has the wrong form", "make it match `{pattern}`"),
}


def explain(
    error: ValidationError, model: type[BaseModel], data: Keys, reported: list[Invalid]
) -> Iterator[Problem]:
    """Leaves out what has been `reported` already."""
    details = error.errors(include_url=False)
    misspelt = {
        (d["loc"][:-1], nearest(str(d["loc"][-1]), _keys_at(model, d["loc"][:-1])))
        for d in details
        if d["type"] == "extra_forbidden"
    }
    for detail in details:
        location, cause = detail["loc"], detail.get("ctx", {}).get("error")
        value = detail["input"]
        if isinstance(cause, Invalid) and cause.key and isinstance(value, dict):
            value = value.get(cause.key)
        if isinstance(value, Unreadable | StandIn) and detail["type"] != "extra_forbidden":
            continue
        if detail["type"] == "missing" and (location[:-1], f"did you mean `{location[-1]}`?") in misspelt:
            continue
        if isinstance(cause, Invalid):
            if cause not in reported:
                for each in cause.problems if isinstance(cause, Several) else [cause]:
                    yield _refusal(each, data, location)
        else:
            place, name = _locate(data, location)
            yield Problem.at(place, *_words(detail, model, name))


def _locate(data: Keys, location: Location) -> tuple[Place, str]:
    """The place and dotted name of the deepest part of a location that the file really has."""
    value: Any = data
    place, name = data.place, ""
    for part in location:
        if isinstance(value, Keys) and isinstance(part, str) and part in value:
            place, name, value = value.key_places[part], f"{name}.{part}", value[part]
        elif isinstance(value, Items) and isinstance(part, int) and part < len(value):
            place, name, value = value.item_places[part], f"{name}[{part}]", value[part]
    return place, name.removeprefix(".")


def _refusal(problem: Invalid, data: Keys, location: Location) -> Problem:
    place = _locate(data, (*location, problem.key) if problem.key else location)[0]
    name, message = _locate(data, location)[1], problem.message
    if name:
        continues = message.split()[0] in ("is", "must", "has", "cannot", "starts", "needs", "takes")
        message = f"`{name}` {message}" if continues else f"`{name}`: {message}"
    return Problem.at(place if problem.place == NOWHERE else problem.place, message, problem.fix)


def _words(detail: ErrorDetails, model: type[BaseModel], name: str) -> tuple[str, str]:
    kind, location, context = detail["type"], detail["loc"], detail.get("ctx", {})
    key = str(location[-1]) if location else ""
    if kind == "extra_forbidden":
        inside = name.removesuffix(key).removesuffix(".")
        return f"unknown key `{key}`" + (f" in `{inside}`" if inside else ""), _unknown_key(model, location)
    if kind == "missing":
        about = _keys_at(model, location[:-1]).get(key, "").split(". ")[0].rstrip(".")
        fix = f"add `{key}`" + (f": {about[0].lower()}{about[1:]}" if about else "")
        return (f"`{name}` has no `{key}`" if name else f"the key `{key}` is missing"), fix
    if detail["input"] is None:
        return f"`{name}` has no value", "give it one, indented if it is on the next line, or remove the key"
    if kind in ("literal_error", "enum"):
        choices = [c.strip("'") for c in context["expected"].replace(" or ", ", ").split(", ")]
        choices = [c.lower() if c in ("True", "False") else c for c in choices]
        fix = nearest(str(detail["input"]), choices, "values")
        return (
            f"`{name}` must be one of {', '.join(choices)}",
            fix if "mean" in fix else "choose one of these",
        )
    if kind.startswith("model"):
        keys = ", ".join(f"`{each}`" for each in _keys_at(model, location))
        return f"`{name}` must be keys with values", f"write `key: value` lines under it; the keys are {keys}"
    if found := _LIMITS.get(kind.removeprefix("string_")):
        return f"`{name}` {found[0]}", found[1].format(**context)
    if wanted := _WANTED.get(kind.partition("_")[0]):
        return f"`{name}` must be {wanted[0]}", wanted[1]
    return f"`{name}`: {context.get('error', detail['msg'])}", "correct the value"


def _unknown_key(model: type[BaseModel], location: Location) -> str:
    key, known = str(location[-1]), _keys_at(model, location[:-1])
    if key not in known and not key.startswith(tuple(f"{each}:" for each in known)):
        for depth in range(len(location) - 2, -1, -1):
            if key in _keys_at(model, location[:depth]):
                above = next((part for part in reversed(location[:depth]) if isinstance(part, str)), None)
                where = f"directly under `{above}`" if above else "at the top level"
                return f"it belongs {where}: indent it less"
        fix = nearest(key, known)
        homes = [each for each in known if key in _keys_at(model, (*location[:-1], each))]
        return f"it belongs under `{homes[0]}`" if homes and "did you mean" not in fix else fix
    return "put a space after the colon"


def models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in models_in(argument)]


def _keys_at(model: type[BaseModel], location: Location) -> dict[str, str]:
    """The keys, with their descriptions, that may stand at a location."""
    models = [model]
    for part in location:
        fields = [f for each in models for name, f in each.model_fields.items() if (f.alias or name) == part]
        if fields:
            models = [inner for field in fields for inner in models_in(field.annotation)]
    return {f.alias or name: f.description or "" for each in models for name, f in each.model_fields.items()}
