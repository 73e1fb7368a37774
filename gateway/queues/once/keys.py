"""What a call claims, and what it means when the claim finds its key already known."""

import codecs

import msgspec

from gateway.components.formats.decode import Decoder
from gateway.config.models.route import Route
from gateway.config.models.settings import Limits
from gateway.model.envelope import Envelope
from gateway.model.failures import Category
from gateway.model.outcome import DUPLICATE, Call, Outcome, held
from gateway.model.properties import read_properties
from gateway.pipeline.doubts import in_doubt, is_overruled, verdict
from gateway.store.claims import Claim, Found, State, hash_key, hash_number

# A retry's second copy may wait behind a pause for this long.
ID_WINDOW = 7 * 86400.0
# However short the window: a message redelivered after a crash must still find its claim.
_CRASH_MEMORY = 86400.0
BUSY_DELAY = 1.0
STORE_DELAY = 5.0

OTHER_BODY = "other_body"


def _plain_number(text: str) -> msgspec.Raw:
    return msgspec.Raw((text if "e" in text or "E" in text else text.rstrip("0").rstrip(".")).encode())


_HAS_CONTENT_ENCODING = 0x40
# The pipeline has checked the size by now.
_unpack = Decoder("bytes", Limits.model_construct(max_body=2**31)).unpack
_read_json = msgspec.json.Decoder(float_hook=_plain_number).decode
_write_json = msgspec.json.Encoder(order="deterministic").encode


def body_digest(envelope: Envelope, is_json: bool) -> int:
    """Equal for bodies that differ only in packing, or as JSON in spacing, key order, escapes and `1.50`."""
    body = envelope.body
    if envelope.raw_properties[0] & _HAS_CONTENT_ENCODING:
        body = _unpack(body, read_properties(envelope.raw_properties))
    if is_json:
        try:
            body = _write_json(_read_json(body.removeprefix(codecs.BOM_UTF8)))
        except (ValueError, RecursionError, msgspec.DecodeError):
            return hash_number(body)
    return hash_number(body)


def claim_for(route: Route, call: Call, lease: float, take_over_after: float) -> Claim:
    envelope = call.envelope
    sender = hash_number(envelope.id.encode()) if envelope.id else None
    if route.dedupe is None or call.dedupe_key is None:
        key = hash_key(route.name, "id", envelope.id)
        return Claim(key, envelope.revision, sender, lease, ID_WINDOW, ID_WINDOW, take_over_after)
    window = route.dedupe.window
    return Claim(
        hash_key(route.name, "key", call.dedupe_key),
        body_digest(envelope, route.from_.format == "json"),
        sender,
        lease,
        window,
        window if call.repeat_safe else max(window, _CRASH_MEMORY),
        take_over_after,
    )


def turned_away(call: Call, found: Found) -> Outcome | None:
    """The outcome, unless the key's past lets this message go on."""
    if found.state is State.BUSY:
        return held(BUSY_DELAY)
    if found.state is State.DONE:
        return DUPLICATE if found.same_body or call.dedupe_key is None else _conflict(call, "was delivered")
    if found.state is State.DOUBT:
        if call.verify_after is not None:
            return held(max(found.wait + call.verify_after, 0.0))
        return in_doubt(call)
    if found.items_done and not found.same_body and not call.envelope.replaying:
        return _conflict(call, "was delivered in part")
    return None


def maybe_this_one(call: Call, found: Found) -> bool:
    """The key was delivered before the window; but by this very message, for all we know."""
    return found.state is State.EXPIRED and _came_again(call, found) and not call.repeat_safe


def reply_is_lost(call: Call, found: Found) -> bool:
    """The call was made, but the response for its `reply` went with a worker or a connection."""
    owed = found.reply_owed
    # One that lists the item as done has had the response, and has published it by now.
    if owed is None or owed in call.envelope.parts_done:
        return False
    # A replay no longer says that it came again, so there a safe repeat is preferred to a lost reply.
    replayed = call.envelope.replaying and call.repeat_safe and found.same_body
    return replayed or _came_again(call, found) or is_overruled(call.envelope)


def _came_again(call: Call, found: Found) -> bool:
    return found.same_body and (call.envelope.maybe_sent or found.same_sender)


def _conflict(call: Call, what: str) -> Outcome:
    return verdict(call, Category.CONFLICT, OTHER_BODY, f"its `dedupe` key {what} before, with another body")
