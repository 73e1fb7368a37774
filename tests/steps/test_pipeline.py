"""Ids, expiry, keys, branches, and the call that is handed on."""

import gc
import time

import pytest

from gateway.engine.plan import Plan
from gateway.model.failures import Failed
from gateway.model.message import Scope
from tests.support import eventually
from tests.support.engine import attempt


def http(host):
    return {"url": f"http://{host}.invalid", "idempotent": True}


async def plan_of(orders, body, **properties):
    plan = await orders.pipeline.plan(orders.message(body, **properties))
    assert isinstance(plan, Plan), plan
    return plan


async def test_ids_are_read_before_validation_and_from_a_malformed_message(route, offline_project):
    ids = {"business": "body.id", "correlation": "headers.flow"}
    orders = route({"validate": offline_project.schema("none", "false")}, ids=ids)
    for body, business in (({"id": 7}, "7"), (b"{", None), ({"id": {"card": 1}}, None)):
        await orders.failure(body, {"flow": "f"}, message_id="m")
        envelope = orders.envelope
        assert (envelope.message_id, envelope.business_id, envelope.correlation_id) == ("m", business, "f")
        assert (envelope.attempts, envelope.id_generated) == (0, False)


async def test_a_generated_id_stays_and_a_long_one_is_bounded(route):
    orders = route(ids={"message": "body.id"})
    await orders.run({})
    envelope, generated = orders.envelope, orders.envelope.message_id
    envelope.body = b'{"id": "edited"}'
    await attempt(orders.pipeline, envelope)
    assert (envelope.message_id, envelope.id_generated, len(generated)) == (generated, True, 32)
    ids = set()
    for end in "ab":
        await orders.run({"id": "ž" * 5000 + end})
        ids.add(orders.envelope.message_id)
    assert [len(each.encode()) <= 255 for each in ids] == [True, True]


def test_identify_runs_no_hook_and_never_fails(route, offline_project):
    offline_project.write("hooks.py", "import os\ndef step(message): os.abort()")
    orders = route({"python": "hooks:step"}, ids={"business": "body.id"})
    orders.pipeline.identify(envelope := orders.message({"id": "A"}))
    assert envelope.business_id == "A"
    broken = orders.message(b"\xff")
    broken.raw_properties = b"\x80\0"
    orders.pipeline.identify(broken)
    assert broken.id_generated


async def test_expiry_is_checked_just_before_the_call(route):
    orders, now = route(expires_after="1h"), int(time.time())
    failure = await orders.failure({}, timestamp=(now - 7200) * 1000)
    assert (failure.category, failure.destination) == ("expired", "erp.invalid")
    assert (orders.envelope.expires_at, orders.stubs.sent["deliver"]) == (now - 3600, [])
    assert (await attempt(orders.pipeline, orders.envelope, ignore_expiry=True)).result == "delivered"
    fresh = orders.message({})
    assert (await attempt(orders.pipeline, fresh, now=now + 3700)).failure.category == "expired"
    assert fresh.expires_at == fresh.first_seen_at + 3600


async def test_a_filter_drops_only_what_it_could_judge(route):
    orders = route({"filter": "body.status != 'draft'"})
    assert (await orders.run({"status": "draft"})).result == "filtered"
    failure = await orders.failure({})
    assert (failure.category, failure.stage, "body.status" in failure.error) == ("transform", "filter", True)


async def test_the_first_matching_branch_is_taken_with_its_steps(route):
    orders = route(
        to=[
            {"when": "headers.type == 'a'", "http": http("a")},
            {
                "when": "body.b",
                "steps": [{"transform": ["{{ body.c }}"]}],
                "http": http("b"),
                "destination": "B",
            },
        ]
    )
    assert [branch.destination for branch in orders.pipeline.branches] == ["a.invalid", "B"]
    assert await orders.sent(b'{"b": 1}', {"type": "a"}) == b'{"b": 1}'
    assert await orders.sent({"b": 1, "c": 2}) == b"[2]"
    assert (await plan_of(orders, {"b": 1, "c": 2})).branch.index == 1
    missing, unmatched = await orders.failure({"b": 1}), await orders.failure({})
    assert (missing.category, missing.stage, missing.destination) == ("transform", "transform", "B")
    assert (unmatched.category, unmatched.code, unmatched.destination) == ("validation", "no_branch", "")


async def test_the_dedupe_key_is_read_from_the_original_body(route):
    orders = route(
        {"filter": "not body.skip | default(false)"}, {"transform": {"id": 0}}, dedupe={"key": "body.id"}
    )
    keys = [(await plan_of(orders, f'{{"id": {key}}}')).dedupe_key for key in ("7", "7.0", '"7"', "0", "70")]
    assert keys == ["7", "7", "7", "0", "70"]
    assert (await plan_of(orders, {"id": "a\0"})).dedupe_key.isalnum()
    for body in ({}, {"id": None}, {"id": ""}):
        failure = await orders.failure(body)
        assert (failure.category, failure.code) == ("validation", "no_dedupe_key")
    assert (await orders.run({"skip": True})).result == "filtered"
    assert (await plan_of(route(dedupe={"key": "ids.message"}), {}, message_id="m")).dedupe_key == "m"


def test_the_ordering_key(route):
    orders = route(ordering={"key": "body.customer"})
    assert orders.pipeline.ordering_key(orders.message({"customer": 5})) == "5"
    for body, category in (({}, "validation"), (b"{", "malformed")):
        with pytest.raises(Failed) as raised:
            orders.pipeline.ordering_key(orders.message(body))
        assert raised.value.failure.category == category


async def test_a_defect_is_an_internal_failure_that_quotes_nothing(route):
    def answer(*_):
        raise ValueError("secret")

    orders = route()
    orders.stubs.answer = answer
    failure = await orders.failure({})
    assert (failure.category, failure.error, failure.detail) == (
        "internal",
        "unexpected ValueError",
        "secret",
    )


async def test_the_parsed_body_is_released_before_the_call(route, offline_project):
    offline_project.write("hooks.py", "def step(message): pass")
    orders = route({"python": "hooks:step"}, {"transform": {"a": "{{ body }}"}})
    envelope = orders.message({"big": [1]})

    def released():
        return not any(type(each) is Scope and each.envelope is envelope for each in gc.get_objects())

    plan = await orders.pipeline.plan(envelope)
    await eventually(released)  # the hook's thread lets go just after it has answered
    assert plan.calls
