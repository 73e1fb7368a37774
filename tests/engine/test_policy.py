"""Retry decisions, and the delay queues that carry them out."""

from email.utils import formatdate
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.amqp.delays import DUE_WITHIN, choose_tier, tiers_for
from gateway.engine.policy import Park, Retry, after_failure
from gateway.model.failures import TRANSIENT, Category, Failure, Stage
from gateway.model.retry import MAX_RETRY_AFTER, backoff, parse_retry_after

DEFAULT = SimpleNamespace(max_attempts=4, initial_delay=10, multiplier=3, max_delay=900, jitter=0.25)
policies = st.builds(
    SimpleNamespace,
    max_attempts=st.integers(1, 10_000),
    initial_delay=st.floats(0.02, 60),
    multiplier=st.floats(1, 1000),
    max_delay=st.floats(60, 7200),
    jitter=st.floats(0, 1),
)


def failure(category=Category.UNAVAILABLE, retry_after=None):
    return Failure(category, Stage.DELIVER, "code", "error", retry_after=retry_after)


def test_the_default_schedule():
    assert [after_failure(DEFAULT, failure(), n, 0) for n in (1, 2, 3, 4)] == [
        Retry(10),
        Retry(30),
        Retry(90),
        Park("exhausted"),
    ]


@given(
    policies,
    st.sampled_from(Category),
    st.integers(1, 10_000),
    st.floats(0, 1),
    st.none() | st.floats(0, 1e9),
)
def test_a_delay_is_never_shortened_and_only_transient_failures_get_one(
    policy, category, attempts, chance, floor
):
    action = after_failure(policy, failure(category, floor), attempts, chance)
    if category not in TRANSIENT:
        assert action == Park("permanent")
    elif attempts >= policy.max_attempts:
        assert action == Park("exhausted")
    else:
        asked = min(floor or 0, MAX_RETRY_AFTER)
        assert max(backoff(policy, attempts), asked) <= action.delay <= max(policy.max_delay * 2, asked)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2", 2),
        ("1.5", 1.5),
        (formatdate(1_000_030, usegmt=True), 30),
        (formatdate(1_000_030), 30),
        ("9" * 400, MAX_RETRY_AFTER),
        *((junk, None) for junk in ("", "soon", "-1", "nan", "Mon, 99 Foo", formatdate(5, usegmt=True))),
    ],
)
def test_retry_after(text, seconds):
    assert parse_retry_after(text, 1_000_000) == seconds


@given(policies, st.integers(1, 999), st.floats(0, 1))
def test_a_policys_delay_takes_one_hop_and_is_a_little_longer_at_most(policy, attempts, chance):
    if isinstance(action := after_failure(policy, failure(), attempts, chance), Retry):
        hop = choose_tier(tiers_for([policy]), action.delay) / 1000
        assert action.delay - DUE_WITHIN <= hop <= action.delay * 1.1 + 0.03


@given(st.floats(0.01, MAX_RETRY_AFTER))
def test_any_other_wait_ends_after_a_few_hops(wait):
    tiers, waited, hops = tiers_for([DEFAULT]), 0, 0
    while wait - waited > DUE_WITHIN:
        waited, hops = waited + choose_tier(tiers, wait - waited) / 1000, hops + 1
    assert waited <= wait * 1.1 + 0.125
    assert hops <= 14
