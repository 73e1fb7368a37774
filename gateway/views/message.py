"""A parked message as people see it. Nothing that is stored reaches them but through here, or audited."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

from gateway.components.formats.charsets import known_charset
from gateway.model.envelope import Envelope, NotAnEnvelope
from gateway.model.failures import Category, Failure, Response, Stage
from gateway.model.jsontext import showable
from gateway.model.masking import MASK, Masker, Paths
from gateway.model.properties import read_headers, read_properties, write_properties
from gateway.store.database import Row
from gateway.store.rows import Profile, read_notes, read_profile, unpack_row
from gateway.store.selection import time_of
from gateway.views import bodies
from gateway.views.bodies import Body

Json = dict[str, Any]


def iso(moment: float | datetime | None) -> str | None:
    if moment is None:
        return None
    if not isinstance(moment, datetime):
        # A producer's timestamp may be anything.
        moment = datetime.fromtimestamp(min(max(moment, 0), 253402300799), UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def plain(value: Any) -> Any:
    """Only what JSON can hold."""
    if isinstance(value, dict):
        return {showable(str(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, bytes | bytearray):
        value = value.decode("utf-8", "surrogateescape")
    if isinstance(value, float | Decimal):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int) else showable(str(value))


class Viewer:
    """Makes views, with each route's `sensitive` paths as they are now."""

    def __init__(self, sensitive: Mapping[str, Collection[str]], max_body: int) -> None:
        self.sensitive = sensitive
        self.max_body = max_body

    def view(self, row: Row, envelope: Envelope | None = None) -> "View":
        """`envelope` stands in for the row's own, as after an edit or a dry run."""
        profile = read_profile(row["profile"])
        envelope = envelope or self.envelope(row)
        paths = {*profile.sensitive, *self.sensitive.get(envelope.route, ())}
        if profile.unknown and envelope.route not in self.sensitive:
            # It may be a message of any route.
            paths = paths.union(*self.sensitive.values())
        return View(row, envelope, profile, sorted(paths), self.max_body)

    def envelope(self, row: Row) -> Envelope:
        try:
            return unpack_row(row)
        except NotAnEnvelope:
            failure = Failure(
                Category.INTERNAL, Stage.RECEIVE, "unreadable", "its stored context cannot be read"
            )
            return Envelope(
                row["route"], time_of(row["seq"]), row["body"], row["properties"], failure=failure
            )


class View:
    """One message, masked. Making one decodes the body, which takes time in step with its size."""

    def __init__(
        self, row: Row, envelope: Envelope, profile: Profile, paths: list[str], max_body: int
    ) -> None:
        self.row = row
        self.envelope = envelope
        self.profile = profile
        self.failure = envelope.failure or Failure(Category.INTERNAL, Stage.RECEIVE, "", "")
        self.masker = masker = Masker(paths)
        self.max_body = max_body
        in_body = masker.paths("body")
        if row["original_body"] is not None:
            # Errors from before an edit quote the values from before it.
            self._hide(self._read(row["original_body"]), in_body)
        # A decoded body is many times the size of its bytes, so there is one, and it is masked in place.
        self._body = self._hide(self.real_body(), in_body)
        # We cannot tell where the values are, so neither the body nor what may quote it can show.
        self.withheld = self._body.kind == "text" and bool(in_body.rests) and bool(envelope.body)
        self._headers = masker.hide(plain(read_headers(envelope.raw_properties)), masker.paths("headers"))
        self._properties = masker.hide(
            plain(read_properties(envelope.raw_properties)), masker.paths("properties")
        )
        self.response = self._response(self.failure.response)

    def real_body(self) -> Body:
        """Not masked: for filling in an edit. Decoded anew at each call."""
        return self._read(self.envelope.body)

    def _read(self, data: bytes) -> Body:
        return bodies.read(data, self.profile.format, self.max_body, self.envelope.raw_properties)

    def _hide(self, body: Body, paths: Paths) -> Body:
        if body.kind == "xml":
            self.masker.hide_xml(body.value, paths)
            return body
        if body.kind == "json" and isinstance(body.value, str) and paths.rests:
            paths = Paths(frozenset({()}))
        return body._replace(value=self.masker.hide(body.value, paths))

    def _scrubbed(self, hidden: Body, *, short: bool = False) -> Any:
        if hidden.kind == "xml":
            self.masker.scrub_xml(hidden.value, short=short)
            return bodies.xml_text(hidden.value)
        return self.masker.scrub_data(hidden.value, short=short)

    def text(self, text: str | None, *, short: bool = False) -> str | None:
        return None if text is None else showable(self.masker.scrub(text, short=short))

    def id(self, text: str | None) -> str | None:
        return showable(self.masker.scrub_id(text)) if text else None

    @property
    def body_format(self) -> str:
        if self.row["erased"]:
            return "erased"
        return "withheld" if self.withheld else self._body.kind

    @cached_property
    def shown_body(self) -> Any:
        if self.row["erased"]:
            return None
        if self.withheld:
            data = self.envelope.body
            why = self._body.problem or "it is neither JSON nor XML"
            return f"(not shown: {len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()}; {why})"
        shown = self._scrubbed(self._body)
        return showable(shown) if self._body.kind == "text" else shown

    def quoting(self, data: bytes, part: str, content_type: str = "") -> Any:
        """Other bytes that may quote the message, such as a response or a request."""
        if self.withheld and data:
            return MASK
        body = bodies.read(data, "any", self.max_body, write_properties({"content_type": content_type}, {}))
        own = self.masker.paths(part)
        if part == "response":
            own |= own.under("body")
        if body.kind == "text":
            if own.hidden or (
                data and any(rest[0] != "headers" for rest in own.rests) and part == "response"
            ):
                return MASK
            text = self.masker.hide_credentials(body.value)
            return showable(self.masker.scrub(text, short=True, cut=True))
        # An echo has the message's shape. Where all of the body is sensitive, that says nothing of an answer.
        echo = self.masker.paths("body")
        hidden = self._hide(body, own if echo.hidden or isinstance(body.value, str) else own | echo)
        return self._scrubbed(hidden, short=True)

    def _response(self, response: Response | None) -> Json | None:
        if response is None:
            return None
        paths = self.masker.paths("response").under("headers") | self.masker.paths("headers")
        headers = self.masker.hide(plain(response.headers), paths)
        media = next(
            (value for name, value in response.headers.items() if name.lower() == "content-type"), ""
        )
        body = self.quoting(response.body, "response", f"text/plain; charset={known_charset(media)}")
        return {"status": response.status, "headers": self.masker.scrub_data(headers), "body": body}

    def error(self) -> str:
        error = self.text(self.failure.error) or ""
        if not self.failure.detail or self.withheld:
            return error
        return f"{error}: {self.text(self.masker.hide_credentials(self.failure.detail), short=True)}"

    def summary(self) -> Json:
        row, envelope, profile, failure = self.row, self.envelope, self.profile, self.failure
        trace = envelope.traceparent.split("-")
        return {
            "id": row["id"],
            "state": row["state"],
            "route": envelope.route,
            "message_id": self.id(envelope.message_id),
            "business_id": self.id(envelope.business_id),
            "correlation_id": self.id(envelope.correlation_id),
            "trace_id": trace[1] if len(trace) > 1 else None,
            "source": profile.source,
            "destination": failure.destination or profile.destination,
            "operation": profile.operation,
            "priority": self._properties.get("priority"),
            "criticality": profile.criticality,
            "first_seen_at": iso(envelope.first_seen_at),
            "last_attempt_at": iso(envelope.last_attempt_at),
            "parked_at": iso(time_of(row["seq"])),
            "closed_at": iso(row["closed_at"]),
            "expires_at": iso(envelope.expires_at),
            "attempts": envelope.attempts,
            "stage": str(failure.stage),
            "category": str(failure.category),
            "reason": envelope.reason,
            "code": self.text(failure.code),
            "error": self.error(),
            "place": failure.place or None,
            "fields": [{"path": self.text(path), "rule": self.text(rule)} for path, rule in failure.fields],
            "last_response": self.response,
            "exchange": showable(envelope.exchange),
            "routing_key": self.text(envelope.routing_key),
            "group": row["cause"],
            "size": len(envelope.body),
            "revision": envelope.revision,
            "version": row["version"],
            "erased": row["erased"],
        }

    def whole(self) -> Json:
        return {
            **self.summary(),
            "properties": self.masker.scrub_data(self._properties),
            "headers": self.masker.scrub_data(self._headers),
            "body_format": self.body_format,
            "body": self.shown_body,
            "history": self._history(),
        }

    def _history(self) -> list[Json]:
        entries: list[tuple[float, Json]] = [
            (
                attempt.at,
                {
                    "action": "attempt",
                    "stage": str(attempt.stage),
                    "category": str(attempt.category),
                    "code": self.text(attempt.code),
                    "error": self.text(attempt.error),
                    "delay": attempt.delay,
                },
            )
            for attempt in self.envelope.history
        ]
        entries += [
            (note.at, {"action": note.action, "actor": note.actor, "text": self.text(note.text)})
            for note in read_notes(self.row["notes"])
        ]
        return [{"at": iso(at), **entry} for at, entry in sorted(entries, key=lambda entry: entry[0])]

    def search_text(self, own_id: bool = True) -> str:
        envelope = self.envelope
        ids = map(self.id, (envelope.message_id, envelope.business_id, envelope.correlation_id))
        parts = [self.row["id"] if own_id else None, *ids, self.text(self.failure.code), self.error()]
        if not self.withheld:
            parts += [self.shown_body, self.response and self.response["body"]]
        return "\n".join(_leaves(parts))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)
