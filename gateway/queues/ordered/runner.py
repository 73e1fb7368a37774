"""Runs the first message of each key of an ordered route. Every worker does this."""

import asyncio
import time
from contextlib import suppress

from gateway.engine.isolation import crash_loop
from gateway.model.outcome import Outcome
from gateway.queues import prefetch as window
from gateway.queues.attempts import Attempts, Next
from gateway.store.ordered import CLAIM_SECONDS, SUSPECT_LAPSES, Fill, OrderedQueue, Turn
from gateway.util.errors import StoreUnreachable
from gateway.util.tasks import despite_defects, spawn, wait_for_event

_POLL = 0.1
_TEND_EVERY = 0.5
# Alone, it has then taken a worker down twice more.
_FATAL_LAPSES = SUSPECT_LAPSES + 2


class OrderedRunner:
    def __init__(self, queue: OrderedQueue, attempts: Attempts) -> None:
        self.fill = Fill()
        self.flowing = False
        self.starved = False  # the last fetch found no key that was due
        self.wake = asyncio.Event()
        self._queue = queue
        self._attempts = attempts
        self._claimed: set[Turn] = set()
        self._finished: list[tuple[Turn, Outcome, Next]] = []
        self._bytes = 0
        self._isolating: asyncio.Task[None] | None = None

    @property
    def in_hand(self) -> int:
        return len(self._claimed)

    async def fetch(self) -> bool:
        """Run one message although the route is stopped."""
        try:
            self.starved = not await self._exchange([], 1)
        except StoreUnreachable:
            return False
        return not self.starved

    async def run(self, ending: asyncio.Event) -> None:
        tending = spawn(despite_defects(self._tend))
        try:
            while not ending.is_set() or self._claimed or self._isolating:
                self.wake.clear()
                finished, self._finished = self._finished, []
                room = self._room() + len(finished) if self.flowing else 0
                try:
                    if finished or room > 0:
                        await self._exchange(finished, room)
                except Exception as error:
                    self._finished += finished
                    if not isinstance(error, StoreUnreachable):
                        raise
                    await asyncio.sleep(0.5)
                else:
                    await wait_for_event(self.wake, _POLL)
        finally:
            tending.cancel()

    def _room(self) -> int:
        capacity = self._attempts.capacity
        most = window.wanted(capacity.concurrency, 0, window.BUDGET, 0, capacity.pace, tight=True)
        return most - len(self._claimed)

    async def _exchange(
        self, finished: list[tuple[Turn, Outcome, Next]], most: int, suspects: bool = False
    ) -> list[Turn]:
        freed = sum(len(turn.envelope.body) for turn, _, _ in finished)
        turns = await self._queue.exchange(
            [turn for turn, _, _ in finished],
            most,
            window.BUDGET - self._bytes + freed,
            time.time(),
            suspects=suspects,
        )
        self._bytes -= freed
        for turn, outcome, then in finished:
            self._claimed.remove(turn)
            self._attempts.concluded(turn.envelope, outcome, then)
        for turn in turns:
            self._claimed.add(turn)
            self._bytes += len(turn.envelope.body)
            if not suspects:
                spawn(self._take(turn))
        return turns

    async def _take(self, turn: Turn) -> None:
        attempts, envelope = self._attempts, turn.envelope
        if turn.lapses >= _FATAL_LAPSES:
            outcome = attempts.give_verdict(envelope, crash_loop())
        elif turn.lapses >= SUSPECT_LAPSES:
            outcome = await attempts.attempt_alone(envelope)
        else:
            outcome = await attempts.attempt(envelope)
        then = attempts.decide(envelope, outcome)
        turn.ended = then in (Next.END, Next.PARK)
        self._finished.append((turn, outcome, then))
        self.wake.set()

    async def _try_suspect(self) -> None:
        """It is claimed only once it can run alone, as a crash in that wait would count against it."""
        isolation = self._attempts.isolation
        try:
            with suppress(StoreUnreachable):
                async with isolation.one_suspect, isolation.alone():
                    if self.flowing and (turns := await self._exchange([], 1, suspects=True)):
                        await self._take(turns[0])
        finally:
            self._isolating = None
            self.wake.set()

    async def _tend(self) -> None:
        renewed = time.monotonic()
        while True:
            began = time.monotonic()
            with suppress(StoreUnreachable):
                if began - renewed > CLAIM_SECONDS / 4:
                    if self._claimed:
                        await self._queue.renew(list(self._claimed))
                    renewed = began
                await self._queue.release_held()
                self.fill = await self._queue.fill()
                if self.flowing and self.fill.suspects and self._isolating is None:
                    self._isolating = spawn(self._try_suspect())
            # With very many held keys this takes a while, and should not be the database's main work.
            await asyncio.sleep(min(max(_TEND_EVERY, 10 * (time.monotonic() - began)), CLAIM_SECONDS / 4))
