"""The `python` target, copied into the project. It writes down each call as the HTTP target does."""

import asyncio
import json
import os
import random
import time

from gateway import PermanentError, TransientError

_ANSWERS = {"ok": 95.5, "unavailable": 3, "acts and fails": 1, "acts and hangs": 0.5}
_record = os.open(os.environ["DRILL_RECORD"], os.O_WRONLY | os.O_APPEND)


def _note(**fields):
    os.write(_record, json.dumps(fields).encode() + b"\n")


async def deliver(message, stamp=""):
    body, id = message.body, random.getrandbits(60)
    (answer,) = ["rejected"] if body["bad"] else random.choices(list(_ANSWERS), list(_ANSWERS.values()))
    _note(
        id=id,
        at=time.time(),
        name=body["name"],
        accepted=answer not in ("rejected", "unavailable"),
        key=message.idempotency_key,
        worker=f"w{os.environ['DRILL_WORKER']}",
        stamp=stamp,
        answer=answer,
    )
    try:
        await asyncio.sleep(600 if answer == "acts and hangs" else body["takes"])
    finally:
        _note(id=id, until=time.time())
    if answer == "rejected":
        raise PermanentError("this one is bad")
    if answer != "ok":
        raise TransientError("not now", code="unavailable" if answer == "unavailable" else "broken")
    return {"name": body["name"]}


async def deliver_stamped(message):
    return await deliver(message, message["found"]["id"])
