"""Small helpers for tasks that sleep and must wake."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import structlog

log = structlog.get_logger()
_running: set[asyncio.Task[None]] = set()


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Sleep that long, or until the event is set. Gives whether it is."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def despite_defects(loop: Callable[[], Awaitable[None]]) -> None:
    """Start a loop again after an error that it did not expect, rather than leave a route without it."""
    while True:
        try:
            return await loop()
        except Exception as error:
            log.error("internal defect", exc_info=error)
            await asyncio.sleep(1)


def spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A task that nobody awaits: it is kept from the collector, and a defect in it is logged."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[None]) -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()):
        log.error("internal defect", exc_info=error)
