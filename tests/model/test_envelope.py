"""What a producer sent survives the envelope and forwarding, byte for byte."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.model.envelope import Envelope, NotAnEnvelope, pack, unpack
from gateway.model.properties import (
    ROUTING_HEADERS,
    change,
    for_forwarding,
    read_headers,
    read_properties,
    seconds,
    write_properties,
)

any_text = st.binary(max_size=40).map(lambda data: data.decode("utf-8", "surrogateescape"))
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | any_text
    | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)
headers = st.dictionaries(any_text | st.sampled_from(sorted(ROUTING_HEADERS)), values, max_size=4)


@given(any_text, any_text, st.binary(), st.binary())
def test_an_envelope_round_trips(key, message_id, raw_properties, body):
    envelope = Envelope("orders", 1.5, body, raw_properties, routing_key=key, message_id=message_id)
    assert unpack(pack(envelope)) == envelope


@given(st.binary(max_size=40))
def test_anything_else_is_not_an_envelope(data):
    for damaged in (data, b"GWE2" + data, pack(Envelope("orders", 0, b"", b"\0" * 50))[: 20 + len(data)]):
        with pytest.raises(NotAnEnvelope):
            unpack(damaged)


@given(headers, any_text, st.integers(0, 2**64 - 1))
def test_forwarding_drops_routing_headers_and_the_user_and_changes_nothing_else(sent, text, timestamp):
    kept = {"correlation_id": text, "timestamp": timestamp}
    forwarded = for_forwarding(
        change(write_properties({**kept, "user_id": "shop"}, sent), {"delivery_mode": 1})
    )
    assert read_properties(forwarded) == {**kept, "delivery_mode": 2}
    assert read_headers(forwarded) == {
        name: value for name, value in sent.items() if name not in ROUTING_HEADERS
    }


def test_a_redelivery_has_the_fingerprint_of_the_first_delivery():
    first = write_properties({"message_id": "m"})
    again = change(first, headers={"x-delivery-count": 1})
    assert Envelope("r", 0, b"x", first).fingerprint() == Envelope("r", 9, b"x", again).fingerprint()
    assert Envelope("r", 0, b"x", first).fingerprint() != Envelope("r", 0, b"y", first).fingerprint()


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_a_timestamp_in_any_unit_means_the_same_time(unit):
    assert seconds(1_700_000_000 * unit) == 1_700_000_000
