"""Two reasons to stop a route that it works out for itself: the time of day, and a mass failure."""

from collections import deque
from datetime import datetime, time
from zoneinfo import ZoneInfo


def in_maintenance(start: time, end: time, zone: str, now: float) -> bool:
    """By the wall clock of the zone, so a window follows daylight saving. It may cross midnight."""
    clock = datetime.fromtimestamp(now, ZoneInfo(zone)).time()
    return start <= clock < end if start < end else not end <= clock < start


class MassFailure:
    """Watches the share of parked messages among the last `size` that ended."""

    def __init__(self, ratio: float, size: int) -> None:
        self._ratio = ratio
        self._size = size
        self._recent: deque[bool] = deque()
        self._parked = 0

    def ended(self, parked: bool) -> str | None:
        """Gives the reason to pause, once there is one, and then starts counting afresh."""
        self._recent.append(parked)
        self._parked += parked
        if len(self._recent) > self._size:
            self._parked -= self._recent.popleft()
        if len(self._recent) < self._size or self._parked / self._size < self._ratio:
            return None
        reason = f"{self._parked} of the last {self._size} messages were parked"
        self.forget()
        return reason

    def forget(self) -> None:
        self._recent.clear()
        self._parked = 0
