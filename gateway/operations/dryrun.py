"""What a replay would do: the steps as they are now, up to the target, which is not called."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec

from gateway.config.secrets import outside_values
from gateway.engine.call import Call
from gateway.engine.doubts import items_changed
from gateway.engine.middleware.guards import expired
from gateway.engine.plan import Plan as CallPlan
from gateway.engine.work import Offline
from gateway.model import jsontext
from gateway.model.envelope import Envelope
from gateway.model.failures import ITEMS_CHANGED, Category, Failure, Stage
from gateway.model.masking import MASK
from gateway.model.outcome import DELIVERED, FILTERED, Outcome, Result
from gateway.operations import filters
from gateway.operations.context import OperatorContext, Progress
from gateway.operations.jobs import Plan, replayable
from gateway.store.causes import cause_of
from gateway.store.database import Row
from gateway.views import Json, View, Viewer, plain
from gateway.views.off_loop import off_loop

if TYPE_CHECKING:
    from gateway.pipeline import Pipeline

_AT_ONCE = 8  # lookups are real calls
_MOST_CAUSES = 1000
_COUNTS = ("total", "would_send", "would_filter", "would_fail", "skipped")
_NO_ROUTE = Failure(Category.CONFIGURATION, Stage.RECEIVE, "no_route", "the project has no such route")
_LOOKUP_DOWN = Failure(Category.UNAVAILABLE, Stage.ENRICH, "held", "a lookup is down")


async def try_without_sending(
    pipeline: "Pipeline", envelope: Envelope, *, ignore_expiry: bool = False
) -> tuple[Outcome, list[Call]]:
    """The outcome if the target took it, and the calls that were not made. The envelope stays as it is."""
    plan = await pipeline.plan(msgspec.structs.replace(envelope, calls=dict(envelope.calls)))
    if not isinstance(plan, CallPlan):
        return plan, []
    if plan.unclear:
        if not (envelope.failure and envelope.failure.code == ITEMS_CHANGED):
            return items_changed(plan), []
        plan.update(accept_new_items=True)
    if plan.calls and not ignore_expiry and (late := expired(Offline(envelope=plan.envelope))):
        return late, []
    return DELIVERED if plan.count else FILTERED, plan.calls


def _masked(view: View, request: Json) -> Json:
    masker = view.masker
    shown: Json = {}
    if (body := request.get("body")) is not None:
        data = body.encode("utf-8", "surrogateescape") if isinstance(body, str) else body
        data = data if isinstance(data, bytes) else jsontext.dumps(data)
        # As the preview spells it, a compressed original could not be masked, and could still be unpacked.
        original = body == view.envelope.body.decode(errors="backslashreplace")
        shown["body"] = view.shown_body if original else view.quoting(data, "body")
    for key, value in request.items():
        if key != "body":
            hidden = masker.hide(plain(value), masker.paths(key))
            shown[key] = (
                MASK
                if view.withheld
                else masker.scrub_data(hidden, short=key in ("params", "url", "headers"))
            )
    return {key: shown.get(key) for key in request}


@dataclass
class _DryRun:
    """Tries messages, and adds up the outcomes."""

    viewer: Viewer
    pipelines: "Mapping[str, Pipeline]"
    ignore_expiry: bool
    most_samples: int
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COUNTS, 0))
    causes: dict[str, Json] = field(default_factory=dict)
    samples: list[Json] = field(default_factory=list)
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))

    async def try_one(self, row: Row) -> None:
        async with self._turns:
            await asyncio.sleep(0)  # steps that never wait would keep the loop for a whole batch
            envelope = self.viewer.envelope(row)
            if (pipeline := self.pipelines.get(envelope.route)) is None:
                await self._would_fail(row, envelope, _NO_ROUTE)
                return
            outcome, calls = await try_without_sending(pipeline, envelope, ignore_expiry=self.ignore_expiry)
            if outcome.result is Result.FILTERED:
                self.counts["would_filter"] += 1
            elif outcome.result is Result.DELIVERED:
                await self._would_send(row, pipeline, calls)
            else:
                await self._would_fail(row, envelope, outcome.failure or _LOOKUP_DOWN)

    async def _would_send(self, row: Row, pipeline: "Pipeline", calls: list[Call]) -> None:
        def requests() -> list[Json]:
            view = self.viewer.view(row)
            view.masker.remember(outside_values(pipeline.route))
            return [_masked(view, call.request.preview()) for call in calls]

        self.counts["would_send"] += 1
        if len(self.samples) < self.most_samples:
            self.samples.append(sample := {"id": row["id"], "route": pipeline.route.name})
            sample["requests"] = await off_loop(requests)

    async def _would_fail(self, row: Row, envelope: Envelope, failure: Failure) -> None:
        self.counts["would_fail"] += 1
        cause = cause_of(envelope.route, failure)
        if cause.id in self.causes:
            self.causes[cause.id]["count"] += 1
        elif len(self.causes) < _MOST_CAUSES:
            sample = {"id": row["id"]}
            self.causes[cause.id] = {**cause._asdict(), "count": 1, "sample": sample}
            failing = msgspec.structs.replace(envelope, failure=failure)
            sample["error"] = await off_loop(lambda: self.viewer.view(row, failing).error())


async def dry_run(
    ctx: OperatorContext,
    pipelines: "Mapping[str, Pipeline]",
    plan: Plan,
    *,
    ignore_expiry: bool = False,
    samples: int = 5,
    progress: Progress | None = None,
) -> Json:
    """Counts, what would still fail by cause, and the requests of the first `samples` that would be sent."""
    run = _DryRun(await ctx.viewer(), pipelines, ignore_expiry, samples)
    async for batch in filters.rows(ctx, plan.chosen):
        rows = [row for row in batch if replayable(row, plan.chosen)]
        run.counts["total"] += len(batch)
        run.counts["skipped"] += len(batch) - len(rows)
        await asyncio.gather(*map(run.try_one, rows))
        if progress:
            progress(run.counts["total"])
    causes = sorted(run.causes.values(), key=lambda cause: -cause["count"])
    return {
        "dry_run": True,
        **run.counts,
        "left_out": plan.left_out,
        "causes": causes,
        "samples": run.samples,
    }
