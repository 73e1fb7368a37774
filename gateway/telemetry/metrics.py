"""`/metrics` and OTLP metrics, from the workers' reports.

The workers have counted already, so the series enter the SDK through a MetricProducer and not through
instruments. Those have no observable histogram, are capped at 2,000 points, and fall silent under
OTEL_SDK_DISABLED, which is about exports and must not empty `/metrics`.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from prometheus_client import CollectorRegistry, generate_latest

from gateway.model.counts import DURATION_BOUNDS, Counts, WorkerReport, add, since
from gateway.telemetry import otlp
from gateway.telemetry.series import SERIES, Series, Snapshot

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# An old figure is worse than none: it would show a calm queue while the store is away.
_SURVEY_LIFE = 30.0
_GONE_WORKERS_KEPT = 64


class Metrics:
    """With OTLP export on, `reports` is also called from the exporter's thread.

    Raises InvalidInput for OTEL_* variables that cannot work, before any worker meets them.
    """

    def __init__(self, reports: Callable[[], Sequence[WorkerReport]]) -> None:
        otlp.check_settings()
        self._reports = reports
        self._lock = threading.Lock()
        self._seen: dict[str, dict[str, Counts]] = {}  # by worker, then route
        self._totals: dict[str, Counts] = {}
        self._registry = CollectorRegistry()

        readers: list[sdk.MetricReader] = [_PrometheusReader(self._registry, _Producer(self.absorb))]
        if otlp.wanted("METRICS"):
            producers = [_Producer(self.absorb, deltas=otlp.wants_deltas())]
            readers.append(
                sdk.PeriodicExportingMetricReader(otlp.exporter("METRICS"), metric_producers=producers)
            )
        resource = otlp.resource(f"{socket.gethostname()}-{os.getpid()}")
        # One each. A provider collects under a lock, and the exporter's thread waits for the event loop
        # while it holds that lock: a scrape on the loop must not wait for it in turn.
        self._providers = [MeterProvider([reader], resource, shutdown_on_exit=False) for reader in readers]

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def absorb(self) -> Snapshot:
        """Take in the current reports. Call it before a dead worker's last report is dropped."""
        live = list(self._reports())
        with self._lock:
            for report in live:
                seen = self._seen.pop(report.worker_id, {})
                self._seen[report.worker_id] = seen  # now the newest
                for route, counted in report.routes.items():
                    more = since(counted.counts, seen.get(route, {}))
                    seen[route] = add([seen.get(route, {}), more])
                    self._totals[route] = add([self._totals.get(route, {}), more])
            for gone in list(self._seen)[: -len(live) - _GONE_WORKERS_KEPT]:
                del self._seen[gone]
            totals = dict(self._totals)
        fresh = [r.survey for r in live if r.survey and r.survey.at > time.time() - _SURVEY_LIFE]
        survey = max(fresh, key=lambda survey: survey.at, default=None)
        return Snapshot(totals, [report.condition for report in live], survey)

    def close(self) -> None:
        for provider in self._providers:
            otlp.shut_down(provider.shutdown)


class _Producer(sdk.MetricProducer):
    """Serves one reader. With `deltas`, a count is of the time since that reader last asked."""

    def __init__(self, snapshot: Callable[[], Snapshot], deltas: bool = False) -> None:
        self._snapshot, self._deltas = snapshot, deltas
        kinds = sdk.AggregationTemporality
        self._temporality = kinds.DELTA if deltas else kinds.CUMULATIVE
        self._since = time.time_ns()
        self._before: dict[tuple[str, ...], float] = {}
        self._totals_before: dict[str, Counts] = {}

    def produce(self, timeout_millis: float = 10_000) -> Iterable[sdk.ScopeMetrics]:
        snapshot, now = self._snapshot(), time.time_ns()
        metrics = [self._metric(series, snapshot, now) for series in SERIES]
        durations = sdk.Histogram(list(self._durations(snapshot, now)), self._temporality)
        metrics.append(sdk.Metric("gateway.processing", "Time that one try took.", "s", durations))
        if self._deltas:
            self._since, self._totals_before = now, snapshot.totals
        measured = [metric for metric in metrics if metric.data.data_points]
        return [sdk.ScopeMetrics(InstrumentationScope("gateway"), measured, "")]

    def _metric(self, series: Series, snapshot: Snapshot, now: int) -> sdk.Metric:
        points = [
            sdk.NumberDataPoint(labels, self._since, now, self._reported(series, labels, value))
            for value, labels in series.read(snapshot)
        ]
        data = sdk.Gauge(points) if series.kind == "gauge" else sdk.Sum(points, self._temporality, True)
        return sdk.Metric(f"gateway.{series.name}", series.description, series.unit, data)

    def _reported(self, series: Series, labels: dict[str, str], value: float) -> float:
        if series.kind == "gauge" or not self._deltas:
            return value
        key = (series.name, *labels.values())
        before = self._before.get(key, value if series.kind == "stored counter" else 0)
        self._before[key] = max(value, before)
        return self._before[key] - before

    def _durations(self, snapshot: Snapshot, now: int) -> Iterator[sdk.HistogramDataPoint]:
        for route, totals in snapshot.totals.items():
            counts = since(totals, self._totals_before.get(route, {}))
            yield sdk.HistogramDataPoint(
                attributes={"route": route},
                start_time_unix_nano=self._since,
                time_unix_nano=now,
                count=counts.get("tries", 0),
                sum=counts.get("micros", 0) / 1e6,
                bucket_counts=[counts.get(f"took:{n}", 0) for n in range(len(DURATION_BOUNDS) + 1)],
                explicit_bounds=DURATION_BOUNDS,
                min=None,
                max=None,
            )


class _PrometheusReader(PrometheusMetricReader):
    def __init__(self, registry: CollectorRegistry, producer: sdk.MetricProducer) -> None:
        super().__init__(scope_info_enabled=False, registry=registry)
        self._metric_producers = (producer,)  # its constructor does not pass these on to MetricReader
