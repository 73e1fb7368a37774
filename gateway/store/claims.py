"""Claims: who is sending the message with this key, and whether it has been sent.

Claims and settlements share one group commit. A settlement that cannot be written is kept and
tried again, since a lost one would leave its key in doubt. While a call runs its lease is renewed,
so that the lease can be short.
"""

import asyncio
import hashlib
import math
import random
import time
from contextlib import suppress
from enum import IntEnum, StrEnum
from operator import itemgetter
from typing import Any

import msgspec

from gateway.store.database import Connection, Database
from gateway.store.groups import GroupWriter
from gateway.util.errors import StoreUnreachable

NEVER = 1e18  # seconds; JSON has no infinity
RENEW_EVERY = 1.0
PURGE_BATCH = 5000
_MAX_UNSETTLED = 50_000
_SETTLED_AT_ONCE = 2000

_CHANGE = """
SELECT * FROM {schema}.change_claims(
    $1::text::int[], $2::text::uuid[], $3::text::bigint[], $4::text::bigint[], $5::text::bigint[],
    $6::text::float8[], $7::text::float8[], $8::text::float8[], $9::text::text[]
)
"""
_PURGE = """
DELETE FROM {schema}.dedupe_claims WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM {schema}.dedupe_claims WHERE purge_at < now() AND until < now()
    ORDER BY purge_at LIMIT $1 FOR UPDATE SKIP LOCKED
))
"""

_random = random.Random()


class Action(IntEnum):
    CLAIM = 0
    DONE = 1
    RENEW = 2
    RELEASE = 3
    DOUBT = 4


class State(StrEnum):
    """What a claim found. With the first four, the key is now the claimant's."""

    NEW = "new"
    EXPIRED = "expired"  # delivered, but before the window
    PARTIAL = "partial"  # some of its `for_each` items were delivered
    LAPSED = "lapsed"  # in doubt, and taken over
    DOUBT = "doubt"  # in doubt, and left so
    BUSY = "busy"
    DONE = "done"


_TAKEN = frozenset({State.NEW, State.EXPIRED, State.PARTIAL, State.LAPSED})


class Found(msgspec.Struct, frozen=True):
    state: State
    same_body: bool = True
    same_sender: bool = False
    wait: float = 0.0  # until the lease ends; below zero, since the doubt began
    parts: list[int] | None = None  # as stored: see `progress`

    @property
    def taken(self) -> bool:
        return self.state in _TAKEN

    @property
    def items_done(self) -> set[int]:
        return {part for part in self.parts or () if part >= 0}

    @property
    def reply_owed(self) -> int | None:
        return next((-1 - part for part in self.parts or () if part < 0), None)

    @property
    def undo(self) -> Action:
        """Leaves a key that was taken as it was found."""
        return Action.DOUBT if self.state is State.LAPSED else Action.RELEASE


NEW = Found(State.NEW)


class Claim(msgspec.Struct, gc=False):
    key: str  # from `hash_key`
    digest: int  # of the body
    sender: int | None
    lease: float
    window: float  # how long it counts as done
    keep: float  # how long its row is kept
    take_over_after: float  # how old a doubt must be for this claim to take the key
    token: int = msgspec.field(default_factory=lambda: _random.getrandbits(62) + 1)
    renewed_at: float = 0.0


def progress(items_done: list[int], reply_owed: int | None) -> list[int]:
    """A claim's `parts`. `reply_owed`: the item whose reply is unpublished; 0 without `for_each`."""
    return items_done if reply_owed is None else [*items_done, -1 - reply_owed]


def hash_key(route: str, kind: str, key: str) -> str:
    data = f"{route} {kind} {key}".encode("utf-8", "surrogatepass")
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def hash_number(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


# The arguments of change_claims, for one key.
Change = tuple[Action, str, int, int, int | None, float, float, float, str | None]


def change(action: Action, claim: Claim, parts: list[int] | None = None) -> Change:
    span = claim.window if action is Action.DONE else claim.lease
    listed = "{" + ",".join(map(str, parts)) + "}" if parts else None
    return (
        action,
        claim.key,
        claim.digest,
        claim.token,
        claim.sender,
        span,
        claim.keep,
        claim.take_over_after,
        listed,
    )


async def apply(database: Database, connection: Connection, changes: list[Change]) -> dict[int, Found]:
    """Gives, by token, what each claim found if its key was not new. Changes to one key keep their order."""
    changes = sorted(changes, key=itemgetter(1))
    # As array literals, since the driver takes several times as long over each element of a list.
    arrays = (f"{{{msgspec.json.encode(column)[1:-1].decode()}}}" for column in zip(*changes, strict=True))
    rows: list[Any] = await connection.fetch(database.sql(_CHANGE), *arrays)
    return {changes[row[0]][3]: Found(State(row[1]), *row[2:]) for row in rows}


async def purge(database: Database) -> int:
    """Delete one batch of old keys."""
    return await database.execute(_PURGE, PURGE_BATCH)


class Claims:
    """A worker's claims. Each one that takes its key must be settled."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._groups: GroupWriter[Claim | None, Found] = GroupWriter(self._write)
        self._held: dict[int, Claim] = {}
        self._unsettled: dict[int, Change] = {}
        self._keeper: asyncio.Task[None] | None = None

    async def claim(self, claim: Claim) -> Found:
        """Raises StoreUnreachable."""
        try:
            found = await self._groups.submit(claim)
        except asyncio.CancelledError:
            # The write goes on without us; what it takes is handed back there.
            claim.renewed_at = NEVER
            raise
        if found.taken:
            claim.renewed_at = time.monotonic()
            self._held[claim.token] = claim
            self._keep()
        return found

    def settle(self, claim: Claim, action: Action, parts: list[int] | None = None) -> None:
        """Written with the next group, ahead of any later claim of this worker."""
        self._held.pop(claim.token, None)
        self._remember(claim, action, parts)
        self._write_soon()

    async def flush(self) -> None:
        """Try once to write what is unsettled."""
        with suppress(StoreUnreachable):
            for _ in range(math.ceil(len(self._unsettled) / _SETTLED_AT_ONCE)):
                await self._groups.submit(None)

    def _remember(self, claim: Claim, action: Action, parts: list[int] | None) -> None:
        # Past the bound a claim simply lapses, which errs on the side of doubt.
        if len(self._unsettled) < _MAX_UNSETTLED:
            self._unsettled[claim.token] = change(action, claim, parts)
        self._keep()

    def _write_soon(self) -> None:
        if not self._groups.waiting:
            self._groups.submit(None).add_done_callback(_ignore)

    def _keep(self) -> None:
        if self._keeper is None or self._keeper.done():
            self._keeper = asyncio.create_task(self._renew_and_retry())

    async def _renew_and_retry(self) -> None:
        while self._held or self._unsettled:
            await asyncio.sleep(RENEW_EVERY)
            now = time.monotonic()
            for claim in self._held.values():
                if now - claim.renewed_at >= RENEW_EVERY:
                    claim.renewed_at = now
                    self._remember(claim, Action.RENEW, None)
            if self._unsettled:
                self._write_soon()

    async def _write(self, items: list[Claim | None]) -> list[Found]:
        claims = [item for item in items if item]
        found: dict[int, Found] | None = None
        if not claims and not self._unsettled:
            return [NEW] * len(items)
        try:
            async with self.database.transaction() as connection:
                settled = list(self._unsettled.values())[:_SETTLED_AT_ONCE]
                changes = settled + [change(Action.CLAIM, claim) for claim in claims]
                found = await apply(self.database, connection, changes)
        except StoreUnreachable:
            if found is not None:  # the commit may have happened
                self._hand_back(claims, found)
            raise
        for written in settled:
            if self._unsettled.get(written[3]) is written:
                del self._unsettled[written[3]]
        self._hand_back([claim for claim in claims if claim.renewed_at == NEVER], found)
        return [found.get(item.token, NEW) if item else NEW for item in items]

    def _hand_back(self, claims: list[Claim], results: dict[int, Found]) -> None:
        """No call will be made under these."""
        for claim in claims:
            if (found := results.get(claim.token, NEW)).taken:
                self._remember(claim, found.undo, found.parts)


def _ignore(future: "asyncio.Future[Found]") -> None:
    if not future.cancelled():
        future.exception()
