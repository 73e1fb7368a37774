"""What the listener may ask of the process that it is in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gateway.amqp import Broker
from gateway.config import Project
from gateway.model.condition import WorkerCondition
from gateway.model.counts import WorkerReport
from gateway.pipeline import Pipeline
from gateway.store import Database


@dataclass(frozen=True)
class Backend:
    project: Callable[[], Project]  # as last loaded
    broker: Broker
    database: Database
    # Of this process's workers, not of the whole project's.
    reports: Callable[[], Sequence[WorkerReport]]
    conditions: Callable[[], Sequence[WorkerCondition]]
    pipelines: Callable[[], Mapping[str, Pipeline]]  # of that project, for dry runs and edits
