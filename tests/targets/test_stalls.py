"""Wherever an HTTP peer stalls, the call ends by its deadline, and the client goes on working."""

import asyncio
import gzip

import pytest

from tests.support import Reply

PACKED = gzip.compress(b'{"ok": true}')
BODIES = {
    "length": b'Content-Length: 12\r\n\r\n{"ok": true}',
    "chunks": b'Transfer-Encoding: chunked\r\n\r\n6\r\n{"ok":\r\n6\r\n true}\r\n0\r\nX-Sum: 1\r\n\r\n',
    "packed": b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s" % (len(PACKED), PACKED),
    "until closed": b'\r\n{"ok": true}',
}
# Far past the route's `timeout`, so only a call that hangs reaches it.
HUNG = 30


@pytest.fixture
async def stalling():
    """`start(answer)` gives a server that sends, for the path /N, the first N bytes of the answer."""
    servers, writers = [], []

    async def start(answer, reads=True):
        async def serve(reader, writer):
            writers.append(writer)
            if reads:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
                writer.write(answer[: int(path[1:]) if path[1:].isdigit() else None])

        servers.append(await asyncio.start_server(serve, "127.0.0.1", 0))
        return f"127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}"

    yield start
    for each in (*writers, *servers):
        each.close()


def call(address, scheme="http", **keys):
    return {"url": f"{scheme}://{address}/{{{{ body.at }}}}", "timeout": "2s", **keys}


async def verdicts(orders, places):
    async with asyncio.timeout(HUNG):
        return await asyncio.gather(*(orders.verdict({"at": at}) for at in places))


@pytest.mark.parametrize("framing", BODIES)
async def test_a_stall_after_each_byte_of_an_answer(route, stalling, framing):
    async def check(status, in_body, as_lookup=False):
        answer = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 %d X\r\n%s" % (status, BODIES[framing])
        head = answer.index(b"\r\n\r\n", 25) + 4
        http = call(await stalling(answer))
        lookup = {"into": "found", "http": http, "breaker": False, "concurrency": 1000}
        steps = [{"enrich": lookup}] if as_lookup else []
        orders = route({"http": {**http, "idempotent": True}}, steps=steps)
        expected = ["timeout timeout"] * head + [in_body] * (len(answer) - head)
        assert await verdicts(orders, range(len(answer))) == expected

    await asyncio.gather(
        check(200, "delivered"), check(500, "server_error 500"), check(200, "timeout cut_short", True)
    )


async def test_a_stall_before_the_request_is_read(route, stalling):
    deaf = await stalling(b"", reads=False)
    token = {"token_url": f"http://{deaf}/token", "client_id": "a", "client_secret": "b"}
    cases = {
        "unavailable connect_timeout": [call(deaf, "https"), call(deaf, "https", proxy=f"http://{deaf}")],
        "timeout timeout": [call(deaf), call(deaf, proxy=f"http://{deaf}")],
        "unavailable token_timeout": [call(deaf, auth={"oauth2": token})],
    }
    large = {"at": 0, "text": "x" * 7_000_000}  # more than the sockets' buffers take
    tries = [route({"http": {**http, "idempotent": True}}) for many in cases.values() for http in many]
    async with asyncio.timeout(HUNG):
        got = await asyncio.gather(*(each.verdict(large) for each in tries))
    assert got == [verdict for verdict, many in cases.items() for _ in many]


async def test_a_deadline_cancels_nothing_else_and_hides_no_cancel(route, target):
    orders = route({"http": {"url": target.url, "idempotent": True, "timeout": "300ms"}})
    target.answer(Reply(hang=True), 200, Reply(hang=True))
    assert await orders.verdict() == "timeout timeout"
    assert await orders.verdict() == "delivered"
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05):
            await orders.verdict()
    assert asyncio.current_task().cancelling() == 0
