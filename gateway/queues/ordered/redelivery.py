"""Which redelivered messages an ordered route has already stored."""

from collections.abc import Sequence


def already_stored(stored: Sequence[bytes], redelivered: Sequence[bytes]) -> int:
    """How many of the first redelivered fingerprints are copies, given that the last stored one is.

    Messages are stored, acknowledged and redelivered in one order, so the copies end the one list and start
    the other. Where identical messages allow several answers, this is the lowest: a repeat, and never a loss.
    """
    ends = (count for count, each in enumerate(redelivered[: len(stored)], 1) if each == stored[-1])
    return next((count for count in ends if stored[-count:] == redelivered[:count]), 0)
