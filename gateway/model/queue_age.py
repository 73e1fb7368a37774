"""The age of the oldest message in a queue, without touching a message.

Looking at the head would mean a requeue, which marks it redelivered, and a route that is not
idempotent parks what is redelivered. But a queue is first in, first out: so we note when its depth
rose, and take what has left off the oldest notes.
"""

import msgspec

_MOST_COHORTS = 64


class Cohort(msgspec.Struct, array_like=True):
    """Messages that arrived between two looks at the queue."""

    after: float
    by: float
    count: int


class QueueAge(msgspec.Struct):
    cohorts: list[Cohort] = []
    looked_at: float = 0.0
    # Messages that left the queue before a heartbeat said so. They must not be taken off twice.
    unreported: int = 0

    def look(self, now: float, depth: int, taken: int) -> None:
        """`taken` is how many the workers have reported as received since the last look."""
        self._remove(max(taken - self.unreported, 0))
        surplus = sum(cohort.count for cohort in self.cohorts) - depth
        self.unreported = max(self.unreported - taken, 0) // 2 + max(surplus, 0)
        if surplus > 0:
            self._remove(surplus)
        elif surplus < 0:
            self.cohorts.append(Cohort(self.looked_at, now, -surplus))
            self._thin(now)
        self.looked_at = now

    def oldest_at(self, head_stamp: float | None = None) -> float | None:
        """`head_stamp` is the producer's timestamp on the latest message received, next to the head.

        It tells the age of what came while nobody looked. A producer's clock is trusted no further.
        """
        if not self.cohorts:
            return None
        head = self.cohorts[0]
        return head_stamp if head_stamp and head.after <= head_stamp <= head.by else head.by

    def _remove(self, count: int) -> None:
        while count and self.cohorts:
            head = self.cohorts[0]
            gone = min(count, head.count)
            head.count -= gone
            count -= gone
            if not head.count:
                del self.cohorts[0]

    def _thin(self, now: float) -> None:
        """Merge the neighbours that are closest for their age; the head stays exact."""
        cohorts = self.cohorts
        if len(cohorts) > _MOST_COHORTS:
            at = min(
                range(1, len(cohorts) - 1),
                key=lambda n: (cohorts[n + 1].by - cohorts[n].after) / (max(now - cohorts[n].by, 0) + 600),
            )
            older = cohorts.pop(at)
            cohorts[at].after = older.after
            cohorts[at].count += older.count
