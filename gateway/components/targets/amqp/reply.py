"""`reply`: publishes a target's response.

The response is noted on the envelope as soon as the call is done. So when the publish fails, a
retry or a replay finds it there, publishes it, and makes no second call. The note is the `for_each`
index (if any) and the content type, each on a line, and then the body.
"""

from typing import Any, NamedTuple

from msgspec.structs import replace

from gateway.clients import Clients
from gateway.clients.tracecontext import add_trace_headers
from gateway.components.targets.amqp.target import Outlet, refuse_our_queues, unpublished, with_changes
from gateway.components.targets.base import DEGRADED_HEADER, Kind, Part, Sending, derived_id, idempotency_key
from gateway.config.models.targets import Reply
from gateway.model.classify import under_repeat_rule
from gateway.model.envelope import Envelope
from gateway.model.failures import Category, Failed
from gateway.model.message import Scope
from gateway.model.outcome import DELIVERED, Outcome, Result, failed
from gateway.model.properties import NO_PROPERTIES, change, read_properties


class _Reply(NamedTuple):
    """All of a reply but its body."""

    exchange: str
    routing_key: str
    raw_properties: bytes
    to_sender: bool


def part_owed_a_reply(envelope: Envelope) -> int | None:
    """The index of the item whose call is done, and whose reply is not."""
    index = (envelope.pending_reply or b"").partition(b"\n")[0]
    return int(index) if index else None


class Replying:
    def __init__(self, inner: Kind, config: Reply, route: str, namespace: str, clients: Clients) -> None:
        self._inner, self.verify_after = inner, inner.verify_after
        self._to_sender, self._namespace, self._place = config.reply_to, namespace, str(config.place)
        self._outlet = config.amqp and Outlet(config.amqp, namespace)
        self.publisher = clients.publisher(route)

    def prepare(self, scope: Scope, dedupe_key: str | None, part: Part | None = None) -> Sending:
        call = self._inner.prepare(scope, dedupe_key, part)
        envelope, given = scope.envelope, scope["properties"]
        properties: dict[str, Any] = {
            "message_id": derived_id(envelope.message_id, "reply"),
            # The sender matches on what it put in the property, whatever the route takes for its ids.
            "correlation_id": given.get("correlation_id") or envelope.correlation_id or envelope.message_id,
        }
        headers: dict[str, Any] = {DEGRADED_HEADER: True} if scope["degraded"] else {}
        if to_sender := bool(self._to_sender and given.get("reply_to")):
            exchange, key = "", given["reply_to"]
            refuse_our_queues(key, self._namespace, self._place)
        elif self._outlet:
            if self._outlet.reads_key:
                scope["idempotency_key"] = idempotency_key(envelope, dedupe_key, part)
            exchange, key = self._outlet.exchange, self._outlet.routing_key(scope)
            self._outlet.set_values(scope, properties, headers)
        else:
            return call
        raw = with_changes(NO_PROPERTIES, properties, headers, self._place)
        return CallAndReply(self, call, envelope, part, _Reply(exchange, key, raw, to_sender))


class CallAndReply(Sending):
    def __init__(
        self, target: Replying, call: Sending, envelope: Envelope, part: Part | None, reply: _Reply
    ) -> None:
        self._target, self._call, self._reply = target, call, reply
        self._envelope = part.whole if part else envelope
        self._index = part.number if part else None
        self.repeat_safe = call.repeat_safe or self._call_is_done()

    def _call_is_done(self) -> bool:
        envelope = self._envelope
        return envelope.pending_reply is not None and self._index in (None, part_owed_a_reply(envelope))

    async def send(self, transaction: Any = None) -> Outcome:
        if self._call_is_done():
            return await self.send_reply()
        outcome = await self._call.send(transaction)
        if outcome.result is not Result.DELIVERED:
            return outcome
        try:
            note = self._note()
        except Failed as error:
            return failed(under_repeat_rule(error.failure, self._call.repeat_safe, may_have_acted=True))
        # On the caller's transaction, a failed publish undoes the write too.
        if transaction is None:
            self._envelope.pending_reply = note
        return await self._publish(note) or outcome

    async def send_reply(self) -> Outcome:
        assert self._envelope.pending_reply is not None
        return await self._publish(self._envelope.pending_reply) or DELIVERED

    async def _publish(self, note: bytes) -> Outcome | None:
        """None once it is confirmed."""
        exchange, key, raw, to_sender = self._reply
        _, media, body = note.split(b"\n", 2)
        if media and "content_type" not in read_properties(raw):
            raw = change(raw, {"content_type": media.decode()})
        trace: dict[str, str] = {}
        add_trace_headers(trace, self._envelope)
        if trace:
            raw = change(raw, headers=trace)
        failure = await self._target.publisher.publish(exchange, key, raw, body)
        if failure is None:
            self._envelope.pending_reply = None
            return None
        failure = replace(failure, error=f"the call is done, and only its reply is left: {failure.error}")
        if to_sender and failure.category is Category.CONFIGURATION:
            # The sender has left. That is this message's failure, and must not open the target's breaker.
            failure.category = Category.REJECTED
        return unpublished(failure)

    def _note(self) -> bytes:
        body, media = self._call.response()
        index = b"" if self._index is None else b"%d" % self._index
        return b"\n".join((index, (media or "").encode("ascii", "ignore")[:255], body))

    async def verify(self) -> bool | None:
        """If the call did arrive, its reply is still owed: the lookup's answer stands in for the response."""
        if not self._call_is_done():
            if not (found := await self._call.verify()):
                return found
            self._envelope.pending_reply = self._note()
        return False

    def preview(self) -> list[dict[str, Any]]:
        return [] if self._call_is_done() else self._call.preview()
