"""`asyncio.timeout` for many calls at once, on one timer: a timer for each would cost a tenth of a call."""

import asyncio
import math
from typing import Any

Task = asyncio.Task[Any]


class Deadlines:
    """A task that passes its deadline is cancelled, so it wakes whatever it is waiting for."""

    def __init__(self) -> None:
        self._ends: dict[Task, float] = {}
        self._expired: set[Task] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def set(self, task: Task, deadline: float) -> None:
        """`deadline` is by the loop's clock. The task must call `clear` in the end."""
        self._ends[task] = deadline
        if deadline < self._timer_at:
            self.close()
            self._timer_at = deadline
            self._timer = task.get_loop().call_at(deadline, self._expire)

    def clear(self, task: Task) -> None:
        self._ends.pop(task, None)

    def caused_cancel(self, task: Task) -> bool:
        """Ask once, on a CancelledError. If true the task goes on; if not, it must raise."""
        if task not in self._expired:
            return False
        self._expired.remove(task)
        return task.uncancel() == 0

    def _expire(self) -> None:
        now = asyncio.get_running_loop().time() + 0.001  # timers have a resolution of a millisecond
        self.close()
        for task, deadline in list(self._ends.items()):
            if deadline > now:
                self.set(task, deadline)
            else:
                del self._ends[task]
                self._expired.add(task)
                task.cancel()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, math.inf
