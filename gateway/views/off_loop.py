"""Decodes, masks and edits bodies in a thread: in a worker, the event loop is for the routes."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gateway.store.database import Row
from gateway.views.message import View, Viewer

T = TypeVar("T")

# One, so that one body is being decoded at a time, however many people are looking.
_thread = ThreadPoolExecutor(1, "bodies")


async def off_loop(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_thread, work)


async def map_views(viewer: Viewer, rows: Iterable[Row], take: Callable[[View], T]) -> list[T]:
    return await off_loop(lambda: [take(viewer.view(row)) for row in rows])
