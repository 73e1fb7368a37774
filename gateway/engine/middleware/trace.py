"""Puts a client span around each request."""

from functools import partial

from gateway.engine.call import Middleware
from gateway.telemetry import RouteObserver


def trace(observer: RouteObserver) -> Middleware | None:
    if (spans := observer.spans) is None:
        return None
    return lambda send: lambda call: spans.call(call.envelope, call.branch.index, partial(send, call))
