"""One replay job at work: it lets its messages through as fast as its pace, canary and routes allow."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import structlog

from gateway.components.targets import default_concurrency, may_act_twice
from gateway.engine.context import Context
from gateway.model.envelope import NotAnEnvelope
from gateway.model.outcome import Result
from gateway.queues.replay.brake import ReplayBrake
from gateway.queues.replay.verdicts import MOST_LAPSES, after_lapse, after_try
from gateway.store import GroupWriter, LeaseLost, selection
from gateway.store.database import Row
from gateway.store.replays import Item, JobStore, Verdict
from gateway.store.rows import unpack_row
from gateway.util.errors import StoreUnreachable
from gateway.util.tasks import wait_for_event

T = TypeVar("T")
log = structlog.get_logger()

_AHEAD = 2000  # claimed before their turn, where a crash would leave no doubt
_BYTES_IN_HAND = 8 << 20


class Job:
    def __init__(self, context: Context, store: JobStore, job: Row, poll: float) -> None:
        self.poll = poll
        self.context = context
        self.store = store
        self.job = job
        self.claims = GroupWriter(store.claim)
        self.verdicts: GroupWriter[Verdict, None] = GroupWriter(store.settle)
        self.halted = asyncio.Event()
        if job["state"] != "running":
            self.halted.set()
        self.brake = ReplayBrake(max(job["canary"] - job["resolved"], 0), job["keep_going"])
        self.error: BaseException | None = None
        self.tasks: set[asyncio.Task[None]] = set()
        self.room = asyncio.Event()
        self.in_hand: Counter[str] = Counter()
        self.bytes_in_hand = 0
        self.put_off = 0  # in a row
        self.next_at = 0.0
        self.slots: dict[str, asyncio.Semaphore] = {}
        self.windows: dict[str, int] = {}
        for name, live in context.routes.items():
            route = live.route
            slots = route.concurrency or default_concurrency(route)
            if route.rate_limit:
                # More would only wait for the limit, out of reach of a cancel.
                slots = min(slots, math.ceil(route.rate_limit) + 1)
            self.slots[name] = asyncio.Semaphore(slots)
            ahead = not (job["rate"] or route.rate_limit or may_act_twice(route))
            self.windows[name] = slots + min(_AHEAD, 16 * slots) * ahead

    @property
    def over(self) -> bool:
        return self.halted.is_set() or self.context.stopping.is_set()

    async def run(self) -> None:
        watch = asyncio.create_task(self._watch())
        try:
            await self._take_over()
            while not self.context.stopping.is_set() or self.brake.why:
                await self._one_pass()
                if self.error:
                    raise self.error
                if self.brake.why:
                    await self._stop(self.brake.why)
                if await self.store.finish_if_over() or self.over:
                    return
                await wait_for_event(self.halted, self.poll)
        finally:
            for task in (watch, *self.tasks):
                task.cancel()
            await asyncio.gather(watch, *self.tasks, return_exceptions=True)

    async def _stop(self, why: str) -> None:
        job = await self._insist(self.store.read)
        # With nothing left to spare, it is simply done.
        if job["resolved"] + job["failed"] + job["skipped"] < job["total"]:
            await self._insist(lambda: self.store.stop(why))
            log.warning("replay job stopped", job=self.store.id, why=why)

    async def _watch(self) -> None:
        """Keeps the lease, and hears of a cancel."""
        while True:
            await asyncio.sleep(self.poll)
            with suppress(StoreUnreachable):
                if not await self.store.lease.renew():
                    self.halted.set()
                    return
                if (await self.store.read())["state"] != "running" or self.context.stopping.is_set():
                    self.halted.set()

    async def _take_over(self) -> None:
        while items := await self.store.items("running"):
            lapses = {item.seq: item.lapses + 1 for item in items}
            async for rows in selection.load(self.context.database, list(lapses)):
                routes = self.context.routes
                await self.store.settle([after_lapse(row, lapses[row["seq"]], routes) for row in rows])

    async def _one_pass(self) -> None:
        after = 0
        while not self.over and (items := await self._waiting(after)):
            after = items[-1].seq
            for item in items:
                # One that was in hand at two crashes goes alone, so that a third names the culprit.
                alone = item.lapses >= MOST_LAPSES - 1
                await self._until(lambda: self._fits(item) and not (alone and self.tasks))  # noqa: B023
                await self._pace()
                if self.over:
                    break
                self.in_hand[item.route] += 1
                self.bytes_in_hand += item.size
                self.tasks.add(asyncio.create_task(self._replay(item)))
                if alone:
                    await self._until(lambda: not self.tasks)
        await self._until(lambda: not self.tasks)

    async def _waiting(self, after: int) -> list[Item]:
        try:
            return await self.store.items("waiting", after)
        except StoreUnreachable:
            return []

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self.room.clear()
            await self.room.wait()

    def _fits(self, item: Item) -> bool:
        if not self.tasks:
            return True
        if self.brake.canaries and len(self.tasks) >= self.brake.canaries:
            return False
        return (
            self.in_hand[item.route] < self.windows.get(item.route, 1)
            and self.bytes_in_hand + item.size <= _BYTES_IN_HAND
        )

    async def _pace(self) -> None:
        if self.put_off >= 100:
            # The whole route is held back: do not spin through the store.
            self.put_off = 0
            await wait_for_event(self.halted, 1.0)
        if rate := self.job["rate"]:
            # Makes up for a timer's lateness, but never for a stall, which would mean a burst.
            self.next_at = max(self.next_at, time.monotonic() - 0.005)
            if (wait := self.next_at - time.monotonic()) > 0:
                await wait_for_event(self.halted, wait)
            self.next_at += 1 / rate

    async def _replay(self, item: Item) -> None:
        try:
            row = await self._insist(lambda: self.claims.submit(item))
            if row is None:
                return
            verdict = await self._try(item, row)
            await self._insist(lambda: self.verdicts.submit(verdict))
            if verdict.state == "resolved":
                self.brake.resolved()
        except Exception as error:
            self.error = error
            self.halted.set()
        finally:
            self.in_hand[item.route] -= 1
            self.bytes_in_hand -= item.size
            self.tasks.discard(asyncio.current_task())
            self.room.set()

    async def _try(self, item: Item, row: Row) -> Verdict:
        live = self.context.routes.get(item.route)
        if live is None:
            return Verdict(item.seq, "skipped", text="not tried: its route is not deployed")
        try:
            envelope = unpack_row(row)
        except NotAnEnvelope:
            return Verdict(item.seq, "skipped", text="not tried: its context cannot be read")
        earlier, maybe_sent = envelope.failure, envelope.maybe_sent
        # The operator has decided that it is to be sent, whatever may have happened before.
        envelope.maybe_sent, envelope.failure = False, None
        async with self.slots[item.route]:
            if self.over or not self.store.lease.held:
                return Verdict(item.seq, "waiting")
            outcome = await live.attempt(envelope, replay=True, ignore_expiry=self.job["ignore_expiry"])
            if outcome.result is not Result.HELD:
                self.brake.tried(outcome.failure)
                if self.brake.why:
                    self.halted.set()
        envelope.failure = earlier
        if outcome.result is Result.HELD:
            self.put_off += 1
            envelope.maybe_sent |= maybe_sent
            # Stored, since some of its parts may have been delivered.
            return Verdict(item.seq, "waiting", envelope, delay=max(outcome.delay, self.poll))
        self.put_off = 0
        return after_try(item.seq, envelope, outcome)

    async def _insist(self, write: Callable[[], Awaitable[T]]) -> T:
        """A verdict that is given up would leave a delivered message in doubt."""
        while True:
            try:
                return await write()
            except LeaseLost:
                raise
            except StoreUnreachable:
                await asyncio.sleep(self.poll)
