"""`for_each`: one delivery for each item of a list.

Finished parts are noted on the envelope, so a retry or a replay sends only the rest. A part is
finished once its call is, even if its `reply` is still owed.
"""

import asyncio
from typing import Any

from msgspec.structs import replace

from gateway.components.formats import writing as formats
from gateway.components.targets.amqp.reply import part_owed_a_reply
from gateway.components.targets.base import Kind, Part, Sending, derived_id, idempotency_key, part_key
from gateway.expressions import Expression
from gateway.model.envelope import Envelope
from gateway.model.failures import Category
from gateway.model.flags import REPLACED
from gateway.model.message import Scope
from gateway.model.outcome import DELIVERED, FILTERED, Outcome, Result, failed
from gateway.model.repeats import UnexpectedRepeat

MAX_PARTS = 10_000


class Splitting:
    def __init__(self, inner: Kind, items: Expression, name: str, at_once: int) -> None:
        self._inner, self._items, self._name, self._at_once = inner, items, name, at_once
        self.verify_after = inner.verify_after

    def prepare(self, scope: Scope, dedupe_key: str | None) -> "Parts":
        items, whole = self._items.evaluate(scope), scope.envelope
        if isinstance(items, UnexpectedRepeat):
            items.refuse()
        if not isinstance(items, list | tuple):
            raise formats.cannot_render("not_a_list", "`for_each` needs a list", self._items.place)
        if len(items) > MAX_PARTS:
            problem = f"`for_each` gives {len(items):,} items, over the limit of {MAX_PARTS:,}"
            raise formats.cannot_render("too_many_parts", problem, self._items.place)
        key, parts = idempotency_key(whole, dedupe_key), {}
        done = set(whole.parts_done) - {part_owed_a_reply(whole)}
        for index, item in enumerate(items):
            if index not in done:
                own = scope.with_names(body=item, item=item, index=index, parent=scope["body"])
                own[self._name], own[REPLACED] = item, True
                own.envelope = replace(whole, message_id=derived_id(whole.message_id, index))
                part = Part(whole, index, part_key(key, index))
                parts[index] = self._inner.prepare(own, dedupe_key, part)
        return Parts(whole, parts, len(items), self._at_once)


class Parts:
    def __init__(self, envelope: Envelope, parts: dict[int, Sending], count: int, at_once: int) -> None:
        self._envelope, self._parts, self._count, self._at_once = envelope, parts, count, at_once

    def _left(self) -> list[int]:
        done = set(self._envelope.parts_done)
        return [index for index in self._parts if index not in done]

    @property
    def repeat_safe(self) -> bool:
        return all(part.repeat_safe for part in self._parts.values())

    async def send(self, transaction: Any = None) -> Outcome:
        if self._envelope.pending_reply is not None:
            replied = await self.send_reply()
            if replied.result is not Result.DELIVERED:
                return replied
        left = self._left()
        step = self._at_once if transaction is None else 1
        for start in range(0, len(left), step):
            indexes = left[start : start + step]
            sends = [self._parts[index].send(transaction) for index in indexes]
            outcomes = [await sends[0]] if len(sends) == 1 else await asyncio.gather(*sends)
            unfinished = []
            for index, outcome in zip(indexes, outcomes, strict=True):
                if outcome.result is not Result.DELIVERED:
                    unfinished.append((index, outcome))
                elif transaction is None:  # else a later part's failure undoes this one
                    self._envelope.parts_done.append(index)
            if unfinished:
                self._finish_part_owed_a_reply()
                return self._of_whole(*max(unfinished, key=lambda pair: _gravity(pair[1])))
        return DELIVERED if self._count else FILTERED

    async def send_reply(self) -> Outcome:
        index = self._finish_part_owed_a_reply()
        if index is None or index not in self._parts:  # an edit of the message or the route removed it
            self._envelope.pending_reply = None
            return DELIVERED
        return self._of_whole(index, await self._parts[index].send_reply())

    def _finish_part_owed_a_reply(self) -> int | None:
        index = part_owed_a_reply(self._envelope)
        if index is not None and index not in self._envelope.parts_done:
            self._envelope.parts_done.append(index)
        return index

    def _of_whole(self, index: int, outcome: Outcome) -> Outcome:
        if outcome.result is not Result.FAILED or outcome.failure is None:
            return outcome
        done = len(self._envelope.parts_done)
        error = f"{outcome.failure.error} (item {index}; {done} of {self._count} done)"
        return failed(replace(outcome.failure, error=error))

    async def verify(self) -> bool | None:
        """Parts with a lookup go one by one, so those that arrived are the first of those left."""
        for index in self._left():
            if not (found := await self._parts[index].verify()):
                return found
            self._envelope.parts_done.append(index)
        return True

    def preview(self) -> list[dict[str, Any]]:
        return [request for index in self._left() for request in self._parts[index].preview()]


def _gravity(outcome: Outcome) -> int:
    """A part in doubt decides for the whole, since a retry would repeat it."""
    if (failure := outcome.failure) is None:
        return 0
    return 3 if failure.category is Category.UNKNOWN_OUTCOME else 1 if failure.transient else 2
