"""Basic, bearer and OAuth2; certificates; and secrets that a server echoes."""

import asyncio
import base64
from urllib.parse import parse_qs

import msgspec
import pytest

from tests.support import Reply


def http(url, **keys):
    return {"http": {"url": url, "idempotent": False, **keys}}


@pytest.fixture
def idp(make_target):
    server = make_target()
    server.answer(lambda call: Reply(200, {"access_token": f"token-{len(server.calls)}", "expires_in": 3600}))
    return server


def oauth2(idp, **keys):
    return {"oauth2": {"token_url": idp.url, "client_id": "gw", "client_secret": "s3cret", **keys}}


async def test_credentials_are_sent_and_never_stored(route, target):
    target.answer(lambda call: Reply(400, f"{call.path} {call.headers} pa55word", {"Set-Cookie": "s=abcdef"}))
    encoded = base64.b64encode(b"me:pa55word").decode()
    for keys, header in [
        (http(target.url, auth={"basic": {"username": "me", "password": "pa55word"}}), f"Basic {encoded}"),
        (http(target.url.replace("//", "//me:pa55word@") + "/{{ body.id }}"), f"Basic {encoded}"),
        (http(target.url, auth={"bearer": "pa55word"}), "Bearer pa55word"),
        (http(target.url, headers={"X-Api-Key": "pa55word"}), None),
        (http(target.url + "/?api_key=pa55word&id={{ body.id }}"), None),
    ]:
        orders = route(keys)
        failure = (await orders.send({"id": "order-4711"})).failure
        assert target.calls[-1].headers["Authorization"] == header
        kept = f"{msgspec.to_builtins(failure)} {failure.response.body} {(await orders.request()).preview()}"
        assert not any(secret in kept for secret in ("pa55word", encoded, "abcdef")), kept
        assert failure.error == f"127.0.0.1:{target.port} answered 400"


async def test_one_token_and_one_refresh_serve_all_calls(route, target, idp):
    orders = route(http(target.url, auth=oauth2(idp, scope=["a", "b"], params={"audience": "erp"})))
    assert set(await asyncio.gather(*(orders.verdict() for _ in range(10)))) == {"delivered"}
    (grant,) = idp.calls
    assert parse_qs(grant.body.decode()) == {
        "grant_type": ["client_credentials"],
        "audience": ["erp"],
        "scope": ["a b"],
    }
    assert grant.headers["Authorization"] == "Basic " + base64.b64encode(b"gw:s3cret").decode()

    target.answer(lambda call: 401 if call.headers["Authorization"] == "Bearer token-1" else 200)
    assert set(await asyncio.gather(*(orders.verdict() for _ in range(10)))) == {"delivered"}
    assert len(idp.calls) == 2

    target.calls.clear()
    target.answer(lambda call: Reply(401, call.headers["Authorization"]))
    failure = (await orders.send()).failure
    assert (failure.category, failure.response.body, len(target.calls)) == ("auth", b"Bearer ***", 2)


async def test_a_token_is_renewed_when_it_expires(route, target, idp):
    idp.answer(Reply(200, {"access_token": "brief", "expires_in": "0.000001"}))
    orders = route(http(target.url, auth=oauth2(idp, credentials_in="body")))
    assert [await orders.verdict(), await orders.verdict()] == ["delivered", "delivered"]
    assert [parse_qs(call.body.decode())["client_secret"] for call in idp.calls] == [["s3cret"]] * 2


async def test_no_token_means_no_call_and_no_doubt(route, target, idp):
    orders = route(http(target.url, auth=oauth2(idp)))
    for answer, verdict in [
        (Reply(400, {"error": "invalid_client"}), "auth token_400"),
        (500, "unavailable token_500"),
        (Reply(drop=True), "unavailable token_disconnected"),
        (Reply(200, "<html>"), "configuration token_missing"),
        (Reply(200, {"access_token": "a\nb"}), "configuration token_missing"),
        (Reply(200, [1]), "configuration token_missing"),
    ]:
        idp.answer(answer)
        assert await orders.verdict() == verdict
    assert target.calls == []


async def test_certificates(route, make_target, certificates):
    server = make_target(certificates.server_context(require_client=True))
    ca = {"ca": str(certificates.ca)}
    own = ca | {"cert": str(certificates.client_cert), "key": str(certificates.client_key)}

    assert await route(http(server.url)).verdict() == "auth bad_certificate"
    anonymous = route(http(server.url, tls=ca))
    assert {await anonymous.verdict() for _ in range(10)} == {"auth client_certificate"}
    assert await route(http(make_target().url.replace("http", "https"), timeout="1s")).verdict() in (
        "configuration tls",
        "unavailable connect_timeout",  # a plain server may wait for the end of the "line"
    )
    assert server.calls == []
    orders = route(http(server.url, tls=own))
    assert await orders.verdict() == "delivered"
    assert server.calls[0].client_certificate["subjectAltName"] == (("DNS", "client.example"),)
    assert await orders.clients.probe(server.url, "orders") is None


async def test_what_a_variable_brought_in_is_never_stored(route, target, monkeypatch):
    target.answer(lambda call: Reply(404, f"{call.path} {call.headers} {call.body}"))
    monkeypatch.setenv("HOOK", f"{target.url}/hooks/services/Tsecret1?k=secret%2F2")
    monkeypatch.setenv("HOST", f"127.0.0.1:{target.port}")
    for name in "ABCD":
        monkeypatch.setenv(name, f"secret {name}")
    steps = [{"transform": {"pin": "${D}", "id": "{{ body.id }}"}}]
    for to, shown in [
        (http("${HOOK}"), "/hooks/services/***?k=***"),
        (http("http://${HOST}/${A}/{{ body.id }}?q=${B}", headers={"X-Who": "${C}"}), "/***/1?q=***"),
    ]:
        orders = route(to, steps=steps)
        echo = (await orders.send()).failure.response.body.decode()
        assert echo.startswith(shown)
        assert "secret" not in echo
        assert (await orders.request()).preview()["url"] == target.url + shown
