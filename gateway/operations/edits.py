"""Mending a parked message's body. The operator edits what is shown, and masked values stay as they were."""

from email.message import Message as MimeHeaders
from typing import TYPE_CHECKING, Any

import jsonpatch
import msgspec
from jsonpointer import JsonPointerException

from gateway.core import jsontext
from gateway.core.errors import Conflict, InvalidInput
from gateway.core.failures import Category, Failure
from gateway.core.masking import MASK
from gateway.core.properties import read_properties
from gateway.core.unmasking import has_mask, restore, reveals
from gateway.operations.closing import record
from gateway.operations.context import OperatorContext
from gateway.operations.dryrun import try_without_sending
from gateway.operations.parked import read_row, show
from gateway.store.rows import id_column, note, pack_row
from gateway.views import Json, View, bodies

if TYPE_CHECKING:
    from collections.abc import Mapping

    from gateway.pipeline import Pipeline

_OWN_FAULTS = (Category.MALFORMED, Category.VALIDATION, Category.TRANSFORM)
_SAVE = """
WITH saved AS (
    UPDATE {schema}.parked SET original_body = coalesce(original_body, body), body = $3, context = $4,
        notes = notes || $5::text::jsonb, message_id = $6, business_id = $7, correlation_id = $8,
        version = version + 1, seen = true
    WHERE seq = $1 AND version = $2 AND state = 'parked' RETURNING seq
), stale AS (
    INSERT INTO {schema}.search_backlog SELECT seq FROM saved ON CONFLICT DO NOTHING
)
SELECT seq FROM saved
"""


class StillFails(InvalidInput):
    """The route would refuse the edited message. `force` saves it all the same."""


def editable_text(shown: Json) -> str:
    """The text to put in an editor, from what `parked.show` gave."""
    if shown["body_format"] == "json":
        return jsontext.dumps(shown["body"], indent=True).decode() + "\n"
    return "" if shown["body_format"] in ("withheld", "erased") else str(shown["body"])


async def edit(
    ctx: OperatorContext,
    pipelines: "Mapping[str, Pipeline]",
    id: str,
    *,
    body: bytes | None = None,
    patch: bytes | None = None,
    version: int | None = None,
    force: bool = False,
    reason: str = "",
) -> Json:
    """Give a whole `body` or an RFC 6902 `patch`, and the `version` that it was made from."""
    if (body is None) == (patch is None):
        raise InvalidInput("give either a new body or a patch")
    row = await read_row(ctx, id)
    id = row["id"]
    if version is not None and version != row["version"]:
        raise Conflict(f"`{id}` is at version {row['version']}, not {version}: it has changed, so look again")
    if row["state"] != "parked":
        raise Conflict(f"`{id}` is {row['state']}, and only a parked message can be edited")
    viewer = await ctx.viewer()
    old = viewer.view(row)
    pipeline = pipelines.get(old.envelope.route)
    format = pipeline.route.from_.format if pipeline else old.profile.format
    if len(body or patch or b"") > ctx.max_body * 2:
        raise InvalidInput(f"the edit is larger than `limits.max_body`, {ctx.max_body:,} bytes")
    data, moved = _patched(old, patch) if patch is not None else (_replaced(old, body or b"", format), None)
    if data is None:
        return await show(ctx, id)

    envelope = msgspec.structs.replace(
        old.envelope,
        body=bodies.packed(data, old.envelope.raw_properties),
        revision=old.envelope.revision + 1,
    )
    if moved is not None and reveals(moved, viewer.view(row, envelope).shown_body):
        raise InvalidInput("patch: it would move or copy a masked value to where it shows")
    if pipeline is None and not force:
        raise StillFails(f"the project has no route `{envelope.route}` to check the edit against")
    if pipeline is not None:
        if not force:
            outcome, _ = await try_without_sending(pipeline, envelope, ignore_expiry=True)
            if outcome.failure and outcome.failure.category in _OWN_FAULTS:
                raise StillFails(_still_fails(old, viewer.view(row, envelope), outcome.failure))
        pipeline.identify(envelope)

    async with ctx.database.transaction() as connection:
        if not await connection.fetchval(
            ctx.database.sql(_SAVE),
            *(row["seq"], row["version"], envelope.body, pack_row(envelope)[0]),
            note(
                "edit", ctx.actor, f"revision {envelope.revision}" + (f": {reason[:2000]}" if reason else "")
            ),
            *map(id_column, (envelope.message_id, envelope.business_id, envelope.correlation_id)),
        ):
            raise Conflict(f"`{id}` has changed meanwhile, so the edit was not saved: look again")
        await record(ctx, connection, "edit", [id], revision=envelope.revision, forced=force)
    return await show(ctx, id)


def _still_fails(old: View, new: View, failure: Failure) -> str:
    new.failure = failure
    return f"the edit was not saved, as it fails at {failure.stage}: {old.text(new.error())}"


def _patched(old: View, patch: bytes) -> tuple[bytes | None, Any]:
    """The new body, or None if it is the same; and if values were moved, where the masks should be."""
    parsed = bodies.read(patch, b"\0\0", "json", len(patch) + 1)
    steps = parsed.value
    if parsed.kind != "json":
        raise InvalidInput(parsed.problem.replace("the body", "patch: it"))
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise InvalidInput(
            'patch: it must be a list, such as [{"op": "replace", "path": "/qty", "value": 2}]'
        )
    if old.body.kind != "json":
        raise InvalidInput("patch: this message's body is not JSON, so give a whole new body")
    real = jsontext.loads(before := jsontext.dumps(old.body.value))
    shown = jsontext.loads(jsontext.dumps(old.shown_body))
    for number, step in enumerate(steps, 1):
        where = f"patch: step {number} ({step.get('op')} {step.get('path')})"
        if step.get("op") != "test" and has_mask(step.get("value")) and has_mask(old.shown_body):
            raise InvalidInput(f"{where} would store {MASK} itself; leave masked values out of a patch")
        try:
            # First on what is shown, so that neither a `test` nor an error tells of a masked value.
            shown = jsonpatch.apply_patch(shown, jsontext.loads(jsontext.dumps([step])), in_place=True)
            if step["op"] != "test":
                real = jsonpatch.apply_patch(real, [step], in_place=True)
        except jsonpatch.InvalidJsonPatch as error:
            raise InvalidInput(f"{where} is not valid: {error}") from None
        except jsonpatch.JsonPatchTestFailed:
            raise InvalidInput(f"{where} does not hold") from None
        except (jsonpatch.JsonPatchException, JsonPointerException, TypeError, LookupError, ValueError):
            raise InvalidInput(
                f"{where} names no place in the body; a path looks like /items/0/qty"
            ) from None
    after = jsontext.dumps(real)
    moved = any(step["op"] in ("move", "copy") for step in steps)
    return None if after == before else after, shown if moved else None


def _replaced(old: View, data: bytes, format: str) -> bytes | None:
    """The new body with the real values back in it, or None if it is the same."""
    new = bodies.read(data, b"\0\0", format, old.max_body)
    masked = has_mask(old.shown_body) or old.withheld
    if new.kind != old.body.kind or old.withheld:
        if masked and MASK.encode() in data:
            why = new.problem or "the stored body cannot be read"
            raise InvalidInput(f"the edit was not saved: {why}, so its {MASK} cannot be filled in")
        return data
    if new.kind == "json":
        restored = jsontext.dumps(restore(old.body.value, old.shown_body, new.value))
        if restored == jsontext.dumps(old.body.value):
            return None
        return restored if masked else data.removeprefix(b"\xef\xbb\xbf")
    if new.kind == "xml":
        shown = bodies.read(old.shown_body.encode(), b"\0\0", "xml", old.max_body * 2).value
        _fill(new.value, restore(_outline(old.body.value), _outline(shown), _outline(new.value)))
        text = bodies.xml_text(new.value)
        if text == bodies.xml_text(old.body.value):
            return None
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'.encode() if masked else data
    if new.value == old.shown_body:
        return None
    if masked and MASK in new.value:
        raise InvalidInput(f"the edit was not saved: in plain text, {MASK} must be written out")
    return data if new.problem else _in_charset(new.value, old.envelope.raw_properties)


def _in_charset(text: str, raw_properties: bytes) -> bytes:
    headers = MimeHeaders()
    headers["content-type"] = read_properties(raw_properties).get("content_type", "")
    charset = headers.get_content_charset("utf-8")
    try:
        return text.encode(charset)
    except (LookupError, ValueError):
        raise InvalidInput(f"the edit cannot be written in the message's charset, {charset}") from None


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
            real = bodies.copy_xml(outline.element)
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
