"""A guess at a misspelt name is made only when it is likely."""

import pytest

from gateway.util.spelling import closest

NAMES = [
    "tables",
    "float",
    "json",
    "url",
    "from",
    "retry",
    "timeout",
    "max_attempts",
    "filter",
    "int",
    "split",
]


@pytest.mark.parametrize("word", ["enabled", "flatten", "ndjson", "indent", "slice", "format"])
def test_no_far_fetched_guess(word):
    assert closest(word, NAMES) is None


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("table", "tables"),
        ("JSON", "json"),
        ("rul", "url"),
        ("form", "from"),
        ("retries", "retry"),
        ("timeout_ms", "timeout"),
        ("attempts", "max_attempts"),
        ("maxAttempts", "max_attempts"),
        ("fitler", "filter"),
    ],
)
def test_a_slip_is_recognised(word, meant):
    assert closest(word, NAMES) == meant
