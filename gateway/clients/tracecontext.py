"""W3C trace context: read from a message's headers, and passed on with each call made for it."""

import os
import re
from typing import Any

from gateway.model.envelope import Envelope
from gateway.model.properties import read_headers

PROPAGATORS = ("tracecontext", "baggage", "none")

# The headers as AMQP encodes them. Finding them in the bytes spares decoding the whole table.
TRACEPARENT = re.compile(
    rb"""\x0b(?i:traceparent)[Sx]\0\0\0
    (?: \x37 | [\x38-\xff] (?!00) (?=.{55}-) )  # its length: a later version may add fields
    (?!ff)[0-9a-f]{2} ( -(?!0{32})[0-9a-f]{32} -(?!0{16})[0-9a-f]{16} -[0-9a-f]{2} )""",
    re.VERBOSE,
)
_TRACESTATE = re.compile(rb"\x0a(?i:tracestate)")
# Telemetry must not make a target refuse a call for the size of its headers.
_FIT_TO_SEND = re.compile(r"[\t -~]{1,2048}")


def names_in(variable: str) -> set[str]:
    """An OTEL_* variable's list, in lower case."""
    return set(os.getenv(variable, "").lower().replace(",", " ").split())


# Baggage may hold personal data and a target may be another company's, so it is off unless named.
_chosen = names_in("OTEL_PROPAGATORS").intersection(PROPAGATORS) or {"tracecontext"}
with_trace = "tracecontext" in _chosen
with_baggage = "baggage" in _chosen


def traceparent_of(found: re.Match[bytes]) -> str:
    """A match of TRACEPARENT, in version 00."""
    return "00" + found[1].decode() if with_trace else ""


def producers_tracestate(envelope: Envelope) -> str:
    """Empty unless the producer's `traceparent` is valid too."""
    raw = envelope.raw_properties
    return _header(raw, "tracestate") if _TRACESTATE.search(raw) and TRACEPARENT.search(raw) else ""


def add_trace_headers(headers: dict[str, Any], envelope: Envelope) -> None:
    """Call it as the request goes out, when its span is known. What the route has set stays."""
    if envelope.traceparent and with_trace and "traceparent" not in headers:
        headers["traceparent"] = envelope.traceparent
        if state := producers_tracestate(envelope):
            headers.setdefault("tracestate", state)
    if with_baggage and (baggage := _header(envelope.raw_properties, "baggage")):
        headers.setdefault("baggage", baggage)


def _header(raw_properties: bytes, wanted: str) -> str:
    value = next((v for name, v in read_headers(raw_properties).items() if name.lower() == wanted), "")
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return text.strip() if _FIT_TO_SEND.fullmatch(text) else ""
