"""Which redelivered messages an ordered route has already stored."""

from collections import Counter
from collections.abc import Sequence


def overlap(stored: Sequence[bytes], redelivered: Sequence[bytes]) -> int:
    """How many of the first redelivered fingerprints are the last stored ones.

    Messages are stored, acknowledged and redelivered in one order, so those stored but not acknowledged
    end the one list and start the other. But a producer may send the same bytes again, and a repeat is
    better than a loss. So a match counts only if it has several messages, and one that is one of a kind.
    """
    seen = Counter(stored)
    for count in range(2, min(len(stored), len(redelivered)) + 1):
        run = redelivered[:count]
        if stored[-count] == run[0] and stored[-count:] == run and any(seen[each] == 1 for each in run):
            return count
    return 0
