"""A message that has passed its steps, on its way to the target."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gateway.components.hooks.calling import describe
from gateway.components.steps.transform import expression_failure
from gateway.components.targets.base import Prepared
from gateway.expressions import ExpressionError
from gateway.model.envelope import Envelope
from gateway.model.failures import Category, Failed, Failure, Stage
from gateway.model.outcome import Outcome, Result, failed


def as_failure(error: BaseException, stage: Stage) -> Failure:
    if isinstance(error, Failed):
        return error.failure
    if isinstance(error, ExpressionError):
        return expression_failure(error, stage)
    kind = type(error).__name__
    return Failure(Category.INTERNAL, stage, kind, f"unexpected {kind}", detail=describe(error))


def addressed(outcome: Outcome, destination: str) -> Outcome:
    """With its failure naming the destination. A failure may be shared among messages, so it is copied."""
    if outcome.failure is None or outcome.failure.destination:
        return outcome
    return replace(outcome, failure=replace(outcome.failure, destination=destination))


class TargetCall:
    __slots__ = (
        "_clock",
        "_degraded",
        "_prepared",
        "branch",
        "dedupe_key",
        "destination",
        "envelope",
        "repeat_safe",
        "verify_after",
    )

    def __init__(
        self,
        envelope: Envelope,
        prepared: Prepared,
        branch: int,
        destination: str,
        dedupe_key: str | None,
        verify_after: float | None,
        clock: Callable[[], float] | None,
        degraded: bool,
    ) -> None:
        self.envelope = envelope
        self.branch = branch
        self.destination = destination
        self.repeat_safe = prepared.repeat_safe
        self.dedupe_key = dedupe_key
        self.verify_after = verify_after
        self._prepared = prepared
        self._clock = clock  # None if expiry does not apply
        self._degraded = degraded

    async def send(self, transaction: Any = None) -> Outcome:
        # Once the call is done, its reply is owed however late it is.
        if (
            self._clock is not None
            and self.envelope.expires_at is not None
            and self.envelope.pending_reply is None
            and (late := self._clock() - self.envelope.expires_at) > 0
        ):
            error = f"the message expired {late:,.0f}s before its call"
            outcome = failed(Failure(Category.EXPIRED, Stage.DELIVER, "expired", error))
        else:
            try:
                outcome = await self._prepared.send(transaction)
            except Exception as error:
                outcome = failed(as_failure(error, Stage.DELIVER))
        if outcome.failure is not None:
            return addressed(outcome, self.destination)
        if self._degraded and outcome.result is Result.DELIVERED:
            return replace(outcome, degraded=True)
        return outcome

    async def send_reply(self) -> Outcome:
        self._clock = None  # as in `send`: a try that began with a reply owed does not expire
        return addressed(await self._prepared.send_reply(), self.destination)

    async def verify(self) -> bool | None:
        return await self._prepared.verify()

    def preview(self) -> list[dict[str, Any]]:
        return self._prepared.preview()
