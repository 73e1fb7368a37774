"""When a replay job stops by itself: a canary fails, or most of its recent messages do."""

from collections import deque

from gateway.model.failures import Category, Failure

_FEWEST, _MOST = 20, 50  # recent results to judge by


class ReplayBrake:
    def __init__(self, canaries: int, keep_going: bool) -> None:
        self.canaries = canaries  # still to be resolved before the rest may follow
        self.why: str | None = None  # set once the job must stop
        self._keep_going = keep_going
        self._recent: deque[bool] = deque(maxlen=_MOST)

    def tried(self, failure: Failure | None) -> None:
        # An expired message says nothing about the others.
        if failure is None or failure.category is not Category.EXPIRED:
            self._recent.append(failure is not None)
        if failure is None or self.why:
            return
        failed, judged = sum(self._recent), len(self._recent)
        if self.canaries:
            self.why = f"a canary failed as {failure.category}"
        elif not self._keep_going and judged >= _FEWEST and failed * 2 > judged:
            self.why = f"{failed} of the last {judged} messages failed"

    def resolved(self) -> None:
        self.canaries = max(self.canaries - 1, 0)
