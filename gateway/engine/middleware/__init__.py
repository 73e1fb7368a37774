"""The chain that every request passes. It is put together once, without what the route does not use."""

from collections.abc import Awaitable

from gateway.engine.call import Call, Middleware, Send
from gateway.model.outcome import Outcome


def send(call: Call) -> Awaitable[Outcome]:
    return call.request.send(call)


def compose(*middleware: Middleware | None, last: Send = send) -> Send:
    """The first one is the outermost."""
    for wrap in filter(None, reversed(middleware)):
        last = wrap(last)
    return last


async def answer(outcome: Outcome) -> Outcome:
    """For a middleware that is a plain function, which spares each call a coroutine."""
    return outcome
