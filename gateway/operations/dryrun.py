"""What a replay would do: the steps as they are now, up to the target, which is not called."""

import asyncio
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from gateway.config.secrets import outside_values
from gateway.core import jsontext
from gateway.core.envelope import Envelope
from gateway.core.failures import Category, Failure, Stage
from gateway.core.masking import MASK
from gateway.core.outcome import DELIVERED, Call, Outcome, Result, failed
from gateway.operations import filters
from gateway.operations.closing import Progress
from gateway.operations.context import OperatorContext
from gateway.operations.jobs import Plan, replayable
from gateway.store.causes import cause_of
from gateway.views import Json, View, plain

if TYPE_CHECKING:
    from gateway.pipeline import Pipeline

_AT_ONCE = 8  # lookups are real calls
_MOST_CAUSES = 1000


async def try_without_sending(
    pipeline: "Pipeline", envelope: Envelope, *, ignore_expiry: bool = False
) -> tuple[Outcome, list[Json]]:
    """The outcome if the target took it, and the requests, unmasked. The envelope stays as it is."""
    requests: list[Json] = []

    async def look(call: Call) -> Outcome:
        expires_at = call.envelope.expires_at
        if expires_at and expires_at < time.time() and not ignore_expiry and envelope.pending_reply is None:
            return failed(Failure(Category.EXPIRED, Stage.DELIVER, "expired", "the message has expired"))
        requests.extend(call.preview())
        return DELIVERED

    copy = msgspec.structs.replace(
        envelope, failure=None, maybe_sent=False, parts_done=[*envelope.parts_done]
    )
    return await pipeline.run(copy, look), requests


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
    report: Json = {"total": 0, "would_send": 0, "would_filter": 0, "would_fail": 0, "skipped": 0}
    causes: dict[str, Json] = {}
    sent: list[Json] = []
    viewer = await ctx.viewer()
    turns = asyncio.Semaphore(_AT_ONCE)

    async def one(row: Any) -> None:
        async with turns:
            envelope = viewer.envelope(row)
            if pipeline := pipelines.get(envelope.route):
                outcome, requests = await try_without_sending(pipeline, envelope, ignore_expiry=ignore_expiry)
            else:
                error = "the project has no such route"
                outcome, requests = (
                    failed(Failure(Category.CONFIGURATION, Stage.RECEIVE, "no_route", error)),
                    [],
                )
        if outcome.result is Result.FILTERED:
            report["would_filter"] += 1
        elif outcome.result is Result.DELIVERED:
            report["would_send"] += 1
            if len(sent) < samples:
                view = viewer.view(row)
                view.masker.remember(outside_values(pipelines[envelope.route].route))
                masked = [_masked(view, request) for request in requests]
                sent.append({"id": row["id"], "route": envelope.route, "requests": masked})
        else:
            report["would_fail"] += 1
            failure = outcome.failure or Failure(
                Category.UNAVAILABLE, Stage.ENRICH, "held", "a lookup is down"
            )
            cause = cause_of(envelope.route, failure)
            if cause.id not in causes and len(causes) < _MOST_CAUSES:
                view = viewer.view(row, msgspec.structs.replace(envelope, failure=failure))
                sample = {"id": row["id"], "error": view.error()}
                causes[cause.id] = {**cause._asdict(), "count": 0, "sample": sample}
            if cause.id in causes:
                causes[cause.id]["count"] += 1

    async for batch in filters.rows(ctx, plan.chosen):
        rows = [row for row in batch if replayable(row, plan.chosen)]
        report["total"] += len(batch)
        report["skipped"] += len(batch) - len(rows)
        await asyncio.gather(*map(one, rows))
        if progress:
            progress(report["total"])
    by_size = sorted(causes.values(), key=lambda cause: -cause["count"])
    return {"dry_run": True, **report, "left_out": plan.left_out, "causes": by_size, "samples": sent}
