"""Logs, counts and traces of one worker process."""

import time
from typing import TYPE_CHECKING

from gateway.model.condition import WorkerCondition
from gateway.model.counts import Counts, Survey, WorkerReport
from gateway.model.incident import StoreAlarm
from gateway.telemetry import logs, otlp
from gateway.telemetry.observer import RouteObserver

if TYPE_CHECKING:
    from gateway.config.models.route import Route
    from gateway.telemetry.traces import Tracing

__all__ = ["RouteObserver", "Telemetry", "WorkerReport"]


class Telemetry:
    """Lives as long as the process, so that a reload of the project resets no count."""

    def __init__(self, worker_id: str) -> None:
        self.worker_id = worker_id
        self._observers: dict[str, RouteObserver] = {}
        self._tracing: Tracing | None = None
        if otlp.wanted("TRACES"):
            from gateway.telemetry import traces

            self._tracing = traces.Tracing(worker_id)

        # Kept here for the heartbeat and alerting jobs, which a reload starts anew.
        self.store_problem: str | None = None  # why the last heartbeat was not written
        self.store_alarm = StoreAlarm()
        self.survey: Survey | None = None
        self.peers: list[str] = []  # the workers last known to be alive
        self.sharing: dict[str, int] = {}  # how many of them run each route
        self.stored: dict[str, Counts] = {}  # as of the last heartbeat
        self.retired: dict[str, Counts] = {}  # the part that the store holds outside this worker's row

    def observer(self, route: "Route") -> RouteObserver:
        if route.name not in self._observers:
            self._observers[route.name] = RouteObserver(self._tracing)
        observer = self._observers[route.name]
        observer.describe(route)
        return observer

    def report(self, condition: WorkerCondition) -> WorkerReport:
        """Call it on the event loop's thread. The result shares nothing that changes later."""
        now = time.time()
        routes = {name: observer.snapshot(now) for name, observer in self._observers.items()}
        return WorkerReport(self.worker_id, now, condition, routes, self.survey)

    def close(self) -> None:
        """Write out the last log lines and spans. Blocks for a few seconds at most."""
        logs.flush()
        if self._tracing:
            self._tracing.close()
