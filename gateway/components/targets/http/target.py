"""The `http` target."""

import re
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from gateway.clients import Clients, tracecontext
from gateway.clients.caller import Caller
from gateway.clients.calls import CUT_SHORT, Answer, CallError, Request
from gateway.components.answers import as_response, soap_fault
from gateway.components.formats import writing as formats
from gateway.components.formats.xml.repeated import repeated_in_response
from gateway.components.formats.xml.writing import is_soap
from gateway.components.targets import rules
from gateway.components.targets.base import failed_call
from gateway.components.targets.http.config import HttpTarget
from gateway.components.targets.http.verify import Verifier
from gateway.config.models.route import Route
from gateway.config.registry import FORMATS
from gateway.engine import target as engine
from gateway.model.envelope import Envelope
from gateway.model.failures import Category
from gateway.model.flags import ITEM, REPLACED
from gateway.model.message import Scope
from gateway.model.outcome import Outcome, delivered_for_reply, delivered_with
from gateway.util import signing

# Producers also put a charset in `content_encoding`, which is no HTTP content coding.
_COMPRESSION = re.compile(r"\s*(?:x-)?(gzip|deflate|br|zstd)\b", re.IGNORECASE)


class Http(engine.Target):
    def __init__(
        self, config: HttpTarget, route: Route, classify: rules.Rules, replies: bool, clients: Clients
    ) -> None:
        self.place, self.rules, self.replies = str(config.place), classify, replies
        self.caller = Caller(config, route, clients, "deliver")
        clients.probe_connections.setdefault(route.name, self.caller.connection)
        self.keys = config.sign.signing_keys if config.sign else []
        self.repeated = repeated_in_response(route)
        self.verifier = (
            Verifier(config.verify, config, self.caller, clients, self.repeated) if config.verify else None
        )
        self.verify_after = config.verify.after if config.verify else None
        self.keeps_scope = classify.read_scope or bool(self.verifier and self.verifier.reads_scope)
        self._address, self._method = self.caller.address, config.method
        self.idempotent, self.key_lifetime = config.idempotent, config.key_lifetime
        # A token may have to be fetched first.
        self.timeout = config.timeout * (2 if config.auth and config.auth.oauth2 else 1)
        self._format, self._came_as = config.format, route.from_.format
        self._converts = config.format not in (None, self._came_as)

    def render(self, scope: Scope) -> "HttpRequest":
        envelope, method, changed = scope.envelope, self._method, REPLACED in scope
        headers = {"Idempotency-Key": scope["idempotency_key"]}
        if method == "GET" or (method == "DELETE" and not changed and not self._format):
            body = None
        elif changed or self._converts:
            body, headers["Content-Type"] = formats.write(
                scope["body"], self._format, self.place, is_item=ITEM in scope
            )
        else:
            body = envelope.body
            self._describe_original(body, scope["properties"], headers)
        if scope["degraded"]:
            headers[engine.DEGRADED_HEADER] = "true"
        return HttpRequest(
            self,
            envelope,
            Request(method, self._address.url(scope), self._address.headers(scope, headers), body),
            scope if self.keeps_scope else None,
            self.verifier.request(scope) if self.verifier else None,
        )

    def _describe_original(self, body: bytes, properties: dict[str, Any], headers: dict[str, str]) -> None:
        if not (media := properties.get("content_type")):
            media = FORMATS[self._came_as].content_type(body)
        elif not media.isprintable():
            problem = "the message's `content_type` cannot be put into a header"
            raise formats.cannot_render("header", problem, self.place)
        headers["Content-Type"] = media
        if "content_encoding" in properties and (
            packed := _COMPRESSION.match(properties["content_encoding"])
        ):
            headers["Content-Encoding"] = packed[1].lower()


class HttpRequest(engine.Request):
    __slots__ = ("_envelope", "_lookup", "_request", "_scope", "_target")

    def __init__(
        self,
        target: Http,
        envelope: Envelope,
        request: Request,
        scope: Scope | None,
        lookup: Request | None,
    ) -> None:
        self._target, self._request, self._scope, self._lookup = target, request, scope, lookup
        self._envelope = envelope

    async def send(self, call: engine.Sending) -> Outcome:
        target, request = self._target, self._request
        if self._envelope.traceparent or tracecontext.with_baggage:
            tracecontext.add_trace_headers(request.headers, self._envelope)
        if target.keys:
            self._sign(target.keys)
        # A SOAP call is a success only once its answer is seen to hold no Fault.
        body = request.body or b""
        soap = body[:1] != b"{" and is_soap(body)
        try:
            answer = await target.caller.call(request, soap or target.replies or target.rules.read_scope)
            error = self._judge(answer, soap, call.in_doubt)
        except CallError as raised:
            error = raised
        if error is not None:
            return failed_call(error, target.place)
        return self._delivered(answer)

    def _delivered(self, answer: Answer) -> Outcome:
        if self._target.replies:
            return delivered_for_reply(answer.body, answer.header("content-type"), answer.status)
        return delivered_with(answer.status)

    def _judge(self, answer: Answer, soap: bool, in_doubt: bool) -> CallError | None:
        target, caller = self._target, self._target.caller
        error = caller.table_verdict(answer, soap_fault(answer) if answer.body else None)
        if error and answer.status == 409 and in_doubt and target.idempotent == "by_key":
            error.error += ", as a target does while it is still at work on the earlier call with this key"
            error.category, error.may_have_acted = Category.TIMEOUT, True
        applying = target.rules.applying_to(answer.status)
        if applying and (rule := rules.first_match(applying, self._scope, _reader(answer, target))):
            was = error.category if error else None
            error = rules.apply(rule, error or caller.refusal(answer, Category.REJECTED), was)
        if error is None and answer.flaw and (target.replies or (soap and answer.flaw == CUT_SHORT)):
            return caller.incomplete(answer)
        return error

    def _sign(self, keys: list[bytes]) -> None:
        # Not while rendering: a message may wait for its turn, and the timestamp must be recent.
        headers, now = self._request.headers, int(time.time())
        key = headers[signing.ID_HEADER] = headers["Idempotency-Key"]
        headers[signing.TIMESTAMP_HEADER] = str(now)
        body = self._request.body or b""
        headers[signing.SIGNATURE_HEADER] = " ".join(signing.sign(each, key, now, body) for each in keys)

    async def verify(self) -> Outcome | bool | None:
        """For a `reply`, the lookup's answer stands in for the response."""
        target = self._target
        if target.verifier is None or self._lookup is None:
            return None
        found, answer = await target.verifier.ask(self._lookup, self._scope)
        if not found or answer is None:
            return found
        return None if answer.flaw and target.replies else self._delivered(answer)

    def preview(self) -> dict[str, Any]:
        return self._target.caller.preview(self._request) | {"body": formats.shown(self._request.body)}


def _reader(answer: Answer, target: Http) -> Callable[[bool], dict[str, Any]]:
    parsed = cache(lambda: as_response(answer, target.repeated))

    def response(with_body: bool) -> dict[str, Any]:
        if with_body and answer.flaw:
            raise target.caller.incomplete(answer)
        return parsed()

    return response
