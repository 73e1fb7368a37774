"""Applies an edit of a masked body to the real one, so that masked values stay as they were."""

import copy
from typing import Any

import jsonpatch
from jsonpointer import JsonPointerException, resolve_pointer
from msgspec.structs import replace

from gateway.components.formats.charsets import foreign_charset
from gateway.model import jsontext
from gateway.model.envelope import Envelope
from gateway.model.masking import MASK
from gateway.model.properties import read_properties
from gateway.model.unmasking import has_mask, restore, reveals
from gateway.store.database import Row
from gateway.util.errors import InvalidInput
from gateway.views import bodies
from gateway.views.message import Json, View, Viewer


def editable_text(shown: Json) -> str:
    """The text to put in an editor, from what `View.whole` gave."""
    if shown["body_format"] == "json":
        return jsontext.dumps(shown["body"], indent=True).decode() + "\n"
    return "" if shown["body_format"] in ("withheld", "erased") else str(shown["body"])


def _revised(old: Envelope, data: bytes) -> Envelope:
    """An edit comes as UTF-8, and is kept in the message's charset."""
    if charset := foreign_charset(data, read_properties(old.raw_properties)):
        try:
            data = data.decode().encode(charset)
        except UnicodeEncodeError:
            raise InvalidInput(f"the edit cannot be written in the message's charset, {charset}") from None
        except UnicodeDecodeError:
            pass  # a file that is in that charset already
    return replace(old, body=bodies.packed(data, old.raw_properties), revision=old.revision + 1)


def patched(viewer: Viewer, row: Row, patch: bytes) -> Envelope | None:
    """The message after an RFC 6902 patch, or None if it is the same."""
    steps = _read_patch(patch)
    old = viewer.view(row)
    kind, real, _ = old.real_body()
    if kind != "json":
        raise InvalidInput("patch: this message's body is not JSON, so give a whole new body")
    before, shown = jsontext.dumps(real), old.shown_body
    masked, copied = has_mask(shown), 0
    for number, step in enumerate(steps, 1):
        where = f"patch: step {number} ({step.get('op')} {step.get('path')})"
        if masked and step.get("op") != "test" and has_mask(step.get("value")):
            raise InvalidInput(f"{where} would store {MASK} itself; leave masked values out of a patch")
        # First on what is shown, so that neither a `test` nor an error tells of a masked value.
        shown = _apply(shown, copy.deepcopy(step), where)
        if step["op"] != "test":
            real = _apply(real, step, where)
        # Each copy may double the body, so a few dozen would take all memory.
        if step["op"] == "copy":
            copied += len(jsontext.dumps(resolve_pointer(real, step["from"], None)))
            if copied > old.max_body:
                raise InvalidInput(f"{where} copies more than `limits.max_body`, {old.max_body:,} bytes")
    if (after := jsontext.dumps(real)) == before:
        return None
    del real  # room for the view below
    envelope = _revised(old.envelope, after)
    moves = any(step["op"] in ("move", "copy") for step in steps)
    if moves and reveals(shown, viewer.view(row, envelope).shown_body):
        raise InvalidInput("patch: it would move or copy a masked value to where it shows")
    return envelope


def _read_patch(patch: bytes) -> list[Json]:
    kind, steps, problem = bodies.read(patch, "json", len(patch) + 1)
    if kind != "json":
        raise InvalidInput(problem.replace("the body", "patch: it"))
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise InvalidInput(
            'patch: it must be a list, such as [{"op": "replace", "path": "/qty", "value": 2}]'
        )
    return steps


def _apply(data: Any, step: Json, where: str) -> Any:
    try:
        return jsonpatch.apply_patch(data, [step], in_place=True)
    except jsonpatch.InvalidJsonPatch as error:
        raise InvalidInput(f"{where} is not valid: {error}") from None
    except jsonpatch.JsonPatchTestFailed:
        raise InvalidInput(f"{where} does not hold") from None
    except (jsonpatch.JsonPatchException, JsonPointerException, TypeError, LookupError, ValueError):
        raise InvalidInput(f"{where} names no place in the body; a path looks like /items/0/qty") from None


def replaced(viewer: Viewer, row: Row, data: bytes, format: str | None) -> Envelope | None:
    """The message with a new body, or None if it is the same. `format` is its route's, if it has one."""
    old = viewer.view(row)
    filled = _filled_in(old, data, format or old.profile.format)
    return None if filled is None else _revised(old.envelope, filled)


def _filled_in(old: View, data: bytes, format: str) -> bytes | None:
    """With nothing masked, the operator's own bytes are kept."""
    real, new = old.real_body(), bodies.read(data, format, old.max_body)
    masked = has_mask(old.shown_body) or old.withheld
    if new.kind != real.kind or old.withheld:
        if masked and MASK.encode() in data:
            why = new.problem or "the stored body cannot be read"
            raise InvalidInput(f"the edit was not saved: {why}, so its {MASK} cannot be filled in")
        return data
    if new.kind == "json":
        restored = jsontext.dumps(restore(real.value, old.shown_body, new.value))
        if restored == jsontext.dumps(real.value):
            return None
        return restored if masked else data.removeprefix(b"\xef\xbb\xbf")
    if new.kind == "xml":
        shown = bodies.read(old.shown_body.encode(), "xml", old.max_body * 2).value
        _fill(new.value, restore(_outline(real.value), _outline(shown), _outline(new.value)))
        text = bodies.xml_text(new.value)
        if text == bodies.xml_text(real.value):
            return None
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'.encode() if masked else data
    if new.value == old.shown_body:
        return None
    if masked and MASK in new.value:
        raise InvalidInput(f"the edit was not saved: in plain text, {MASK} must be written out")
    return data if new.problem else new.value.encode()


class _Outline(dict[str, Any]):
    """An element as data for `restore`. One that comes back untouched brings its real element along."""

    element: Any


def _outline(element: Any) -> _Outline:
    outline = _Outline({f"@{name}": value for name, value in element.items()})
    outline.element = element
    outline["#text"] = (element.text or "").strip()
    for child in element:
        outline.setdefault(child.tag, []).append(_outline(child))
        if child.tail and child.tail.strip():
            outline.setdefault("#tails", []).append(child.tail)
    return outline


def _fill(element: Any, outline: dict[str, Any]) -> None:
    if isinstance(outline, _Outline):
        if outline.element is not element:
            real = copy.deepcopy(outline.element)
            element.text, element[:] = real.text, list(real)
            element.attrib.update(real.attrib)
        return
    if MASK in (element.text or ""):
        if not outline["#text"]:
            raise InvalidInput(
                f"<{element.tag}> is masked as a whole: leave it as it is, or write it all out"
            )
        element.text = outline["#text"]
    for name in element.attrib:
        element.set(name, outline[f"@{name}"])
    rest = {key: iter(value) for key, value in outline.items() if isinstance(value, list)}
    for child in element:
        if child.tail and child.tail.strip():
            child.tail = next(rest["#tails"])
        _fill(child, next(rest[child.tag]))
