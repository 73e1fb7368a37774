"""A message as its producer sent it, with all that we know of its way so far.

This is what the pipeline takes, what travels through our queues, and what is parked. On the wire,
version 1 is: the four bytes `GWE1`, two 32-bit lengths, the context as JSON, the original
properties, the original body.
"""

import hashlib
import random
import struct
from typing import Literal

import msgspec

from gateway.model.failures import Category, Failure, Stage
from gateway.model.properties import NO_PROPERTIES, as_first_delivered

MAGIC = b"GWE1"
_HEAD = struct.Struct(">4sII")
_KEPT_ATTEMPTS = 100

# Seeded by the system, and apart from the module's generator, which a hook may seed.
_random = random.Random()

Reason = Literal["permanent", "exhausted"]


def new_id() -> str:
    """32 hex digits."""
    return f"{_random.getrandbits(128):032x}"


class Attempt(msgspec.Struct, omit_defaults=True):
    at: float
    stage: Stage
    category: Category
    code: str
    error: str
    delay: float | None = None  # until the next try, if there was one


class Envelope(msgspec.Struct, omit_defaults=True):
    route: str
    first_seen_at: float
    body: bytes = b""
    raw_properties: bytes = NO_PROPERTIES
    exchange: str = ""
    routing_key: str = ""

    id: str = ""  # given when it first leaves the source queue for a queue or a table of ours
    deliveries: int = 0  # how often the source queue had delivered it before
    maybe_sent: bool = False  # an earlier delivery or call may have reached the target
    verify_at: float = 0.0  # when the target's `verify` lookup may be asked about that

    # Filled by the pipeline, before validation. A generated message id stays.
    message_id: str = ""
    id_generated: bool = False
    business_id: str | None = None
    correlation_id: str | None = None
    expires_at: float | None = None
    traceparent: str = ""  # W3C; filled by telemetry

    attempts: int = 0
    last_attempt_at: float | None = None
    history: list[Attempt] = []
    due_at: float = 0.0
    revision: int = 0  # how often an operator has edited it
    replaying: bool = False  # this try is an operator's replay

    # What a target has done already, so that a retry or a replay does not repeat it.
    parts_done: list[int] = []  # `for_each` indexes
    pending_reply: bytes | None = None  # the call is done, and only its `reply` is left

    # Set when it is to be parked.
    failure: Failure | None = None
    reason: Reason | None = None

    def record(self, failure: Failure, now: float, delay: float | None = None) -> None:
        """Spend one attempt."""
        self.attempts += 1
        self.last_attempt_at = now
        self.history.append(Attempt(now, failure.stage, failure.category, failure.code, failure.error, delay))
        if len(self.history) > _KEPT_ATTEMPTS:
            del self.history[1]

    def fingerprint(self) -> bytes:
        """The same for each delivery of one message from the source queue (and for an identical message)."""
        names = f"{len(self.routing_key)} {self.routing_key}{self.route} ".encode("utf-8", "surrogateescape")
        digest = hashlib.sha256(names + as_first_delivered(self.raw_properties))
        digest.update(self.body)
        return digest.digest()[:16]


class NotAnEnvelope(ValueError):
    """A bare message, a damaged envelope, or one of a later version."""


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Envelope).decode
# A producer's strings need not be UTF-8, and JSON's must: these travel as their bytes, read as Latin-1.
_PRODUCER_TEXT = ("exchange", "routing_key", "message_id", "business_id", "correlation_id")


def pack_context(envelope: Envelope) -> bytes:
    """All but the body and the properties, as JSON. Gives the envelope its id if it has none."""
    envelope.id = envelope.id or new_id()
    context = msgspec.structs.replace(envelope, body=b"", raw_properties=NO_PROPERTIES)
    for name in _PRODUCER_TEXT:
        if (text := getattr(context, name)) and not text.isascii():
            setattr(context, name, text.encode("utf-8", "surrogateescape").decode("latin-1"))
    return _encode(context)


def unpack_context(context: bytes, raw_properties: bytes, body: bytes) -> Envelope:
    try:
        envelope = _decode(context)
    except msgspec.DecodeError as error:
        raise NotAnEnvelope("its context cannot be read") from error
    for name in _PRODUCER_TEXT:
        if (text := getattr(envelope, name)) and not text.isascii():
            setattr(envelope, name, text.encode("latin-1").decode("utf-8", "surrogateescape"))
    envelope.raw_properties = raw_properties
    envelope.body = body
    return envelope


def pack(envelope: Envelope) -> bytes:
    context = pack_context(envelope)
    head = _HEAD.pack(MAGIC, len(context), len(envelope.raw_properties))
    return b"".join((head, context, envelope.raw_properties, envelope.body))


def unpack(data: bytes) -> Envelope:
    if len(data) < _HEAD.size or not data.startswith(MAGIC):
        raise NotAnEnvelope("it is not an envelope of a version that this gateway knows")
    _, context_size, properties_size = _HEAD.unpack_from(data)
    properties_at = _HEAD.size + context_size
    body_at = properties_at + properties_size
    if body_at > len(data):
        raise NotAnEnvelope("it is cut short")
    return unpack_context(data[_HEAD.size : properties_at], data[properties_at:body_at], data[body_at:])
