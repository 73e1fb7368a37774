"""Lets a message that is suspected of killing workers run alone, so that a crash can be no other's doing."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_LONGEST_WAIT_TO_BE_ALONE = 15.0
_TIME_TO_SETTLE = 0.1


class Isolation:
    """One for a worker. A suspect is taken only under `one_suspect`, so none waits in flight for another."""

    def __init__(self) -> None:
        self.one_suspect = asyncio.Lock()
        self.trying = 0  # tries under way
        self.over: asyncio.Event | None = None  # while there is one, no ordinary try starts

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """For the holder of `one_suspect`."""
        over = self.over = asyncio.Event()
        try:
            give_up = time.monotonic() + _LONGEST_WAIT_TO_BE_ALONE
            while self.trying and time.monotonic() < give_up:
                await asyncio.sleep(0.01)
            await asyncio.sleep(_TIME_TO_SETTLE)
            yield
            await asyncio.sleep(_TIME_TO_SETTLE)
        finally:
            self.over = None
            over.set()
