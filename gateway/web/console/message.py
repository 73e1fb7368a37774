"""One parked message, and editing it."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from gateway.operations import edits, parked
from gateway.util.errors import Conflict, InvalidInput
from gateway.views import Json
from gateway.views.editing import editable_text
from gateway.views.off_loop import off_loop
from gateway.web import downloads
from gateway.web.console.diff import changes
from gateway.web.console.pages import form_of, go_to, page
from gateway.web.inputs import Edit
from gateway.web.user import Anyone, Operator, User, status_of

router = APIRouter(prefix="/parked/{id}")

_LARGEST_EDIT = 512 << 10  # a browser's text field becomes sluggish, and a form triples it


def _edited_since_tried(message: Json) -> bool:
    """Then its error, and the fields in it, speak of a body that is gone."""
    actions = [it["action"] for it in message["history"] if it["action"] in ("attempt", "edit")]
    return actions[-1:] == ["edit"]


@router.get("")
async def show(user: Anyone, id: str) -> Response:
    message = await parked.show(user.ctx, id)
    return await page(user, "message.html", message=message, edited=_edited_since_tried(message))


@router.post("/raw")
async def raw(user: Operator, id: str) -> Response:
    return await downloads.raw_file(user, id)


async def _editor(user: User, id: str, text: str | None, status: int = 200, **values: Any) -> Response:
    message = await parked.show(user.ctx, id)
    if message["state"] != "parked":
        raise Conflict(f"`{message['id']}` is {message['state']}, and only a parked message can be edited")
    stored = await off_loop(partial(editable_text, message))
    if len(stored.encode()) > _LARGEST_EDIT:
        raise InvalidInput(f"the body is too large to edit here; use `gateway parked edit {message['id']}`")
    text = stored if text is None else text
    values = {"version": message["version"], "reason": "", "can_force": False, **values}
    return await page(
        user,
        "edit.html",
        status,
        message=message,
        fields=[] if _edited_since_tried(message) else message["fields"],
        text=text,
        changes=await off_loop(partial(changes, stored, text)),
        **values,
    )


@router.get("/edit")
async def editor(user: Operator, id: str) -> Response:
    return await _editor(user, id, None)


@router.post("/edit")
async def edit(user: Operator, id: str) -> Response:
    form = form_of(user.request)
    asked, text = Edit.from_form(form), form.get("body", "")
    kept: Json = {"version": asked.version, "reason": asked.reason}
    if "compare" in form:
        return await _editor(user, id, text, **kept)
    before = await parked.show(user.ctx, id)
    # A browser sends every line's end as CR LF, whatever it was given.
    if "\r\n" not in await off_loop(partial(editable_text, before)):
        text = text.replace("\r\n", "\n")
    try:
        after = await edits.edit(
            user.ctx, user.backend.pipelines(), id, body=text.encode(), **asked.model_dump()
        )
    except Conflict:
        said = (
            "this message changed while you edited it, so nothing was saved. "
            "The changes below are now against its new body: save again if you still mean them"
        )
        return await _editor(user, id, text, 409, error=said, reason=asked.reason)
    except InvalidInput as error:
        can_force = isinstance(error, edits.StillFails)
        return await _editor(user, id, text, status_of(error), error=str(error), can_force=can_force, **kept)
    same = after["revision"] == before["revision"]
    return go_to(f"/parked/{after['id']}", "nothing was changed" if same else "saved; the original is kept")
