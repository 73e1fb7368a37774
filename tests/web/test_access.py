"""Tokens, sessions and forms."""

import re
import signal

import pytest

from gateway.config import ProjectInvalid, load_project
from gateway.util.errors import InvalidInput
from gateway.web import access
from tests.support import wait_until
from tests.web.sessions import csrf, session, sign_in


def test_who_gets_in(shop, project):
    token, from_file = shop.tokens["on-call"], "from-a-file-0123456789"
    secret = project.write("token", f"\ufeff{from_file}\r\n")
    project.env["GATEWAY_OPERATOR_TOKEN_FILE"] = secret
    one, other = project.run(ready=False), project.run()
    api, reader = shop.api(one.wait_ready()), shop.api(one, "support")
    cookie = session(one, token)

    for template, methods in api.spec["paths"].items():
        path = re.sub(r"\{\w+\}", "orders", template)
        for method in map(str.upper, methods):
            for headers in ({}, cookie, {"Authorization": "Bearer wröng"}):
                assert one.request(method, path, headers=headers).status == 401, path
            if method != "GET" or path.endswith(("/raw", "/export")):
                assert "read-only" in reader(method, path.removeprefix("/api"), status=403)["error"]
    assert reader.get("/parked")["items"] == []
    assert one.get("/api/routes", {"Authorization": f"Bearer {from_file}"}).status == 200
    assert [one.get(path).status for path in ("/livez", "/metrics", "/", "/causes")] == [200, 200, 401, 401]

    answer = sign_in(one, token, "/jobs", {"X-Forwarded-Proto": "https"})
    assert answer["Location"] == "/jobs"
    assert all(flag in answer["Set-Cookie"] for flag in ("HttpOnly", "SameSite=lax", "Secure"))
    assert token not in answer["Set-Cookie"]
    assert "Set-Cookie" not in sign_in(one, "wrong")
    for elsewhere in (
        "//example.invalid",
        "/\\example.invalid",
        "https://example.invalid",
        "/\t/example.invalid",
    ):
        assert sign_in(one, token, elsewhere)["Location"] == "/"

    page = other.get("/", cookie)
    assert page.status == 200
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]

    def pause(cookie, proof, **headers):
        return other.request("POST", "/routes/orders/pause", f"csrf={proof}", cookie | headers).status

    support = session(one, shop.tokens["support"])
    assert "Pause" not in one.get("/", support).text
    assert pause(support, csrf(one, support)) == 403
    assert pause(cookie, "") == pause(cookie, csrf(one, session(one, token))) == 403
    assert pause(cookie, csrf(one, cookie), **{"Sec-Fetch-Site": "same-site"}) == 403
    assert api.get("/audit")["items"] == []
    assert pause(cookie, csrf(one, cookie)) == 200
    assert api.get("/routes/orders")["reason"] == "paused by on-call"

    copied = session(one, token)
    assert one.request("POST", "/logout", f"csrf={csrf(one, copied)}", copied).status == 200
    assert [it.get("/", copied).status for it in (one, other)] == [401, 401]
    assert one.get("/", cookie).status == 200

    shop.configure(["support"])
    one.signal(signal.SIGHUP)
    wait_until(lambda: one.get("/", cookie).status == 401)
    assert one.get("/", support).status == 200

    shop.configure([])
    secret.unlink()
    one.signal(signal.SIGHUP)
    wait_until(lambda: one.get("/", support).status == 401)
    for path in ("/", "/api/parked", "/login?token="):
        closed = one.get(path, {"Authorization": "Bearer "})
        assert (closed.status, "GATEWAY_OPERATOR_TOKEN" in closed.text) == (401, True)
    assert token not in one.logs + other.logs


def test_a_session_ends_on_time_and_cannot_be_lengthened():
    token = access.Token("on-call", True, "0123456789abcdef")
    opened = token.open_session(until=1000)
    assert access.by_session([token], opened, now=999) is token
    assert access.by_session([token], opened, now=1000) is None
    for wrong in (f"9{opened}", "", "..", "x.y.\udcff"):
        assert access.by_session([token], wrong, now=0) is None


@pytest.mark.parametrize(
    ("tokens", "said"),
    [
        ([("a", "hunter2")], "shorter than 16"),
        ([("a", "hunter2 hunter2 hunter2")], "has a space"),
        ([("a", "hunter2-hunter2-1"), ("a", "hunter2-hunter2-2")], "two tokens are named `a`"),
        ([("a", "hunter2-hunter2-1"), ("b", "hunter2-hunter2-1")], "the same secret"),
    ],
)
def test_an_unusable_token_is_refused_without_being_shown(offline_project, tokens, said):
    offline_project.route("orders", {"to": {"amqp": {"queue": "out"}}})
    offline_project.settings({"api": {"tokens": [{"name": name, "token": token} for name, token in tokens]}})
    with pytest.raises(ProjectInvalid, match=said) as refused:
        load_project(offline_project.path)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(("suffix", "said"), [("", "shorter than 16"), ("_FILE", "cannot be read")])
def test_so_is_one_in_the_environment(monkeypatch, suffix, said):
    monkeypatch.delenv(access.VARIABLE, raising=False)
    monkeypatch.setenv(access.VARIABLE + suffix, "hunter2")
    with pytest.raises(InvalidInput, match=said):
        access.environment_token()
