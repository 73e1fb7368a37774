"""Bytes to `body`: what is read, and what is turned away."""

import bz2
import gzip
import json
import lzma
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.components.formats.json import nests_deeper

ECHO = {"transform": {"got": "{{ body }}"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
async def test_json_is_read_with_or_without_a_byte_order_mark(route, encoding):
    assert await route(ECHO).json('{"a": "žluť"}\r\n'.encode(encoding)) == {"got": {"a": "žluť"}}


async def test_no_number_changes_value(route):
    numbers = b"[18446744073709551616,12345678901234567.89,-0.10]"
    assert await route(ECHO).sent(numbers) == b'{"got":' + numbers + b"}"


@pytest.mark.parametrize(
    ("name", "pack"), [("gzip", gzip.compress), ("GZIP:UTF-8", gzip.compress), ("deflate", zlib.compress)]
)
async def test_a_packed_body_is_read_and_forwarded_as_it_came(route, name, pack):
    packed = pack(b'{"a": 1}')
    assert await route(ECHO).json(packed, content_encoding=name) == {"got": {"a": 1}}
    assert await route().sent(packed, content_encoding=name) == packed
    assert (await route().failure(packed[:-3], content_encoding=name)).code == "invalid_compression"


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
async def test_unpacking_stops_at_the_size_limit(route, offline_project, name, pack):
    offline_project.settings({"limits": {"max_body": 1000}})
    orders, bomb = route(), pack(b" " * 20_000_000, 9)[:1000]
    tracemalloc.start()
    failure = await orders.failure(bomb, content_encoding=name)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (failure.code, peak < 500_000) == ("too_large", True)
    assert await orders.sent(pack(b"1".ljust(1000)), content_encoding=name)
    assert await orders.sent(b"1".ljust(1000))
    assert (await orders.failure(b"1".ljust(1001))).code == "too_large"


@pytest.mark.parametrize(
    ("format", "body", "code", "says"),
    [
        ("json", b"", "empty", "empty"),
        ("json", b'{"a": 1,\n "b": secret}', "invalid_json", "line 2, column 7"),
        ("json", b'{"secret": "x', "invalid_json", "ends too early"),
        ("json", b'["secret\xe9"]', "invalid_json", "not UTF-8 at byte 8"),
        ("json", "[1]".encode("utf-16"), "invalid_json", "not UTF-8 at byte 0"),
        ("json", b"[NaN]", "invalid_json", "column 2"),
        ("json", b"1e99999999999999999999", "invalid_json", "out of range"),
        ("json", b"1" * 100_000, "invalid_json", "out of range"),
        ("json", b"[" * 1_000_000, "too_deep", "128"),
        ("json", b'{"a":[[],' * 100, "too_deep", "128"),
        ("xml", b"<a>\n<secret></a>", "invalid_xml", "line 2"),
        ("xml", b'{"secret": 1}', "invalid_xml", "line 1"),
        ("xml", b"<a>secret\xe9</a>", "invalid_xml", "line 1"),
        ("xml", b'<?xml version="1.0" encoding="secret"?><a/>', "invalid_xml", "encoding"),
        ("xml", b"<a>" * 129 + b"</a>" * 129, "too_deep", "128"),
        ("xml", b"<a>" * 100_000, "too_deep", "128"),
        ("text", b"secret\xe9", "invalid_text", "byte 6"),
    ],
    ids=lambda value: repr(value)[:24],
)
async def test_a_malformed_body_gets_its_place_and_is_not_quoted(route, format, body, code, says):
    failure = await route(format=format).failure(body)
    assert (failure.category, failure.stage, failure.code) == ("malformed", "decode", code)
    assert says in failure.error
    assert "secret" not in repr(failure)


@pytest.mark.parametrize("limit", [128, 500])
async def test_nesting_up_to_the_limit_is_read(route, offline_project, limit):
    offline_project.settings({"limits": {"max_depth": limit}})
    assert await route().sent(b"[" * limit + b"]" * limit)
    assert await route(format="xml").sent(b"<a>" * limit + b"</a>" * limit)


def depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


TRICKY = st.text('[]{}"\\a', max_size=4)


@given(st.recursive(TRICKY, lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner), max_leaves=10))
def test_depth_is_told_from_the_bytes_whatever_the_strings_hold(value):
    data = json.dumps(value).encode()
    assert not nests_deeper(data, depth(value))
    assert nests_deeper(data, depth(value) - 1)


async def test_text_follows_its_charset_and_bytes_stay_bytes(route):
    text = route(ECHO, format="text")
    assert await text.json("žluť".encode("utf-8-sig")) == {"got": "žluť"}
    assert await text.json("žluť".encode("cp1250"), content_type="text/csv; charset=cp1250") == {
        "got": "žluť"
    }
    assert (await text.failure(b"x", content_type="text/plain; charset=zip")).category == "malformed"
    assert await route(format="bytes").sent(b"\xff\0") == b"\xff\0"


async def test_half_a_character_is_named_as_that(route):
    failure = await route().failure(rb'{"a": "\ud83d\ude00\ud83d"}')
    assert failure.error.endswith("the escape at byte 19 is half of a character")


@pytest.mark.parametrize(
    ("name", "pack"),
    [("x-gzip", zlib.compress), ("x-bz2", bz2.compress), ("x-lzma", lzma.compress)],
)
async def test_a_body_that_kombu_compressed_is_read(route, name, pack):
    packed, headers = pack(b'{"a": 1}'), {"compression": f"application/{name}"}
    assert await route(ECHO).json(packed, headers, content_encoding="utf-8") == {"got": {"a": 1}}
    assert (await route(ECHO).failure(packed[:-3], headers)).code == "invalid_compression"
    assert await route(ECHO).json(b"1", {"compression": "none"}) == {"got": 1}


async def test_raw_deflate_is_read_and_another_packing_is_named(route):
    assert await route(ECHO).json(zlib.compress(b"[1]", wbits=-15), content_encoding="deflate") == {
        "got": [1]
    }
    assert "packed with zstd" in (await route().failure(b"(\xb5/\xfd", content_encoding="zstd")).error
    assert await route(format="bytes").sent(b"(\xb5/\xfd", content_encoding="zstd") == b"(\xb5/\xfd"


@pytest.mark.parametrize(("format", "body"), [("json", '{"a": "Größe €"}'), ("xml", "<a>Größe €</a>")])
@pytest.mark.parametrize(
    ("charset", "properties"),
    [
        ("iso-8859-15", {"content_type": 'application/x; Charset="ISO-8859-15"'}),
        ("utf-16", {"content_type": "application/x;charset=utf-16"}),
        ("utf-16-be", {"content_type": "application/x;charset=UTF-16BE"}),
        ("cp1252", {"content_type": "application/json", "content_encoding": "windows-1252"}),
        ("utf-8-sig", {"content_type": "application/x; charset=ISO-8859-1"}),
        ("utf-8", {"content_type": "application/x; charset=utf8mb4"}),
        ("utf-8", {"content_type": "application/x; charset=punycode", "content_encoding": "binary"}),
    ],
)
async def test_a_message_is_read_in_its_declared_charset(route, format, body, charset, properties):
    assert await route(ECHO, format=format).json(body.encode(charset), **properties) == {
        "got": {"a": "Größe €"}
    }


async def test_a_documents_own_encoding_comes_first_and_a_wrong_charset_is_named(route):
    document = '<?xml version="1.0" encoding="ISO-8859-2"?><a>ž</a>'.encode("iso-8859-2")
    for charset in ("utf-8", "latin1"):
        sent = await route(ECHO, format="xml").json(document, content_type=f"text/xml; charset={charset}")
        assert sent == {"got": {"a": "ž"}}
    failure = await route().failure(b'"\x81"', content_type="application/json; charset=cp1252")
    assert "not cp1252 text at byte 1" in failure.error
