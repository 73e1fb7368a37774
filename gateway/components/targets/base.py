"""What the pipeline sees of any target: render first, with no I/O, and send later."""

from abc import ABC, abstractmethod
from hashlib import sha256
from typing import Any, NamedTuple, Protocol

from gateway.clients.calls import CallError
from gateway.model.classify import under_repeat_rule
from gateway.model.envelope import Envelope
from gateway.model.failures import Stage
from gateway.model.message import Scope
from gateway.model.outcome import DELIVERED, Outcome, failed


class Prepared(Protocol):
    """One message, rendered for its target."""

    @property
    def repeat_safe(self) -> bool:
        """Whether this message may be sent again after a call that may have had an effect."""

    async def send(self, transaction: Any = None) -> Outcome:
        """Call the target and classify the answer, with `classify` rules and "Repeating a write" applied.

        Only a defect raises. A `postgres` target writes on `transaction`, an asyncpg connection
        inside a transaction, when it is given one; the caller commits or rolls back.
        """

    async def verify(self) -> bool | None:
        """Whether the target already has this message; None if it cannot tell."""

    async def send_reply(self) -> Outcome:
        """Publish the envelope's `pending_reply`, and make no call."""

    def preview(self) -> list[dict[str, Any]]:
        """What `send` would send, one entry a request; credentials are left out."""


class Target(Protocol):
    @property
    def verify_after(self) -> float | None:
        """Set if the target names a `verify` lookup."""

    def prepare(self, scope: Scope, dedupe_key: str | None) -> Prepared:
        """Render everything. Raises Failed, at stage `transform`.

        Unless the scope is marked `REPLACED`, the target gets the original bytes.
        """


# The rest is shared by the kinds of target, and by `for_each` and `reply`, which wrap them.

DEGRADED_HEADER = "x-gateway-degraded"


class Part(NamedTuple):
    """One item of a `for_each`. Its scope has an envelope of its own, with the id `parent:index`."""

    whole: Envelope
    number: int
    key: str


class Sending(ABC):
    """A `Prepared` that `for_each` and `reply` can wrap."""

    __slots__ = ()
    repeat_safe: bool

    @abstractmethod
    async def send(self, transaction: Any = None) -> Outcome: ...

    @abstractmethod
    def preview(self) -> list[dict[str, Any]]: ...

    async def verify(self) -> bool | None:
        return None

    async def send_reply(self) -> Outcome:
        return DELIVERED  # the route no longer has a `reply` for it

    def response(self) -> tuple[bytes, str | None]:
        """What the target answered, and its content type: after a `send` or `verify` that succeeded."""
        return b"", None


class Kind(Protocol):
    @property
    def verify_after(self) -> float | None: ...

    def prepare(self, scope: Scope, dedupe_key: str | None, part: Part | None = None) -> Sending: ...


def idempotency_key(envelope: Envelope, dedupe_key: str | None, part: Part | None = None) -> str:
    """The same on each attempt and replay, and another after an edit."""
    if part:
        return part.key
    if dedupe_key is None:
        subject = f"id {len(envelope.message_id)} {envelope.message_id}"
    else:
        subject = f"key {dedupe_key}"
    digest = sha256(f"{envelope.route} {envelope.revision} {subject}".encode("utf-8", "surrogatepass"))
    if dedupe_key is None:
        digest.update(envelope.body)
    return digest.hexdigest()[:32]


def part_key(whole_key: str, index: int) -> str:
    return sha256(f"{whole_key} {index}".encode()).hexdigest()[:32]


def derived_id(parent: str, suffix: object) -> str:
    """`parent:suffix`; with a digest for a parent so long that AMQP could not hold the two."""
    data = parent.encode("utf-8", "surrogatepass")
    return f"{parent if len(data) <= 240 else sha256(data).hexdigest()}:{suffix}"


def failed_call(error: CallError, repeat_safe: bool, place: str) -> Outcome:
    failure = error.failure(Stage.DELIVER, place)
    return failed(under_repeat_rule(failure, repeat_safe, error.may_have_acted))
