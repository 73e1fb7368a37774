"""Takes one message through decode, steps and target. It records no attempt, and settles nothing."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import structs

from gateway.components.formats.decode import Decoder
from gateway.components.steps.enrich.step import LookupHeld
from gateway.components.targets.base import Target
from gateway.config.models.route import Route
from gateway.model.envelope import Envelope
from gateway.model.failures import Category, Failed, Failure, Stage
from gateway.model.flags import DEGRADED
from gateway.model.message import Scope
from gateway.model.outcome import FILTERED, Outcome, Through, failed, held, send
from gateway.model.properties import read_properties
from gateway.pipeline.call import TargetCall, addressed, as_failure
from gateway.pipeline.identity import Identity, read_key


class Step(NamedTuple):
    run: Callable[[Scope], Any]  # gives whether the message goes on
    waits: bool  # `run` is a coroutine function
    stage: Stage
    place: str


@dataclass(frozen=True, slots=True)
class Branch:
    index: int
    when: Callable[[Scope], bool] | None
    steps: tuple[Step, ...]
    target: Target
    destination: str
    place: str


class Pipeline:
    def __init__(
        self, route: Route, decoder: Decoder, steps: tuple[Step, ...], branches: tuple[Branch, ...]
    ) -> None:
        self.route = route
        self.clock: Callable[[], float] = time.time  # judges expiry
        self.destinations = list(dict.fromkeys(branch.destination for branch in branches))
        self._decode = decoder.decode
        self._identity = Identity(route)
        self._dedupe = route.dedupe.key if route.dedupe else None
        self._steps = steps
        self._branches = branches
        self._only = branches[0] if branches[0].when is None else None
        self._source_place, self._to_place = str(route.place_of("from")), str(route.place_of("to"))

    async def run(
        self, envelope: Envelope, through: Through = send, *, ignore_expiry: bool = False
    ) -> Outcome:
        """Raises only CancelledError."""
        stage, place, branch = _DECODE, self._source_place, None
        try:
            scope = self._open(envelope)
            key = no_key = None
            if self._dedupe:
                try:
                    key = read_key(self._dedupe, scope, "dedupe")
                except Failed as error:
                    # Held back: a filter may yet drop the message, or a schema say more about it.
                    no_key = error.failure

            steps = self._steps
            while True:  # the route's steps, then those of its branch
                for run, waits, stage, place in steps:  # noqa: B007 (read when a step raises)
                    if not (await run(scope) if waits else run(scope)):
                        return FILTERED
                if branch is not None:
                    break
                stage, place = _FILTER, self._to_place
                branch = self._only or self._choose(scope)
                steps = branch.steps
            if no_key:
                raise Failed(no_key)

            stage, place, target = _TRANSFORM, branch.place, branch.target
            degraded = scope["degraded"] = DEGRADED in scope
            prepared = target.prepare(scope, key)
            # The parsed body is many times the size of its bytes, and a call may wait long for its turn.
            del scope
            stage = _DELIVER
            clock = None if ignore_expiry else self.clock
            outcome = await through(
                TargetCall(
                    envelope,
                    prepared,
                    branch.index,
                    branch.destination,
                    key,
                    target.verify_after,
                    clock,
                    degraded,
                )
            )
        except LookupHeld as error:
            return held(error.delay)
        except (Exception, SystemExit) as error:
            failure = as_failure(error, stage)
            outcome = failed(failure if failure.place else structs.replace(failure, place=place))
        if outcome.failure is None or branch is None:
            return outcome
        return addressed(outcome, branch.destination)

    def identify(self, envelope: Envelope) -> None:
        """Fill the ids and the expiry of a message that gets no try. It never fails, and runs no step."""
        with contextlib.suppress(Exception):
            self._open(envelope, self._identity.reads_body)

    def ordering_key(self, envelope: Envelope) -> str:
        """Read from the original message, whose ids it also fills. Raises Failed."""
        assert self.route.ordering
        try:
            return read_key(self.route.ordering.key, self._open(envelope), "ordering")
        except Exception as error:
            raise Failed(as_failure(error, _DECODE)) from None

    def _open(self, envelope: Envelope, with_body: bool = True) -> Scope:
        scope = Scope()
        scope.envelope = envelope
        try:
            properties = scope["properties"] = read_properties(envelope.raw_properties)
            if with_body:
                scope["body"] = self._decode(envelope.body, properties, envelope.raw_properties)
        except Exception:
            scope.setdefault("properties", {})
            raise
        finally:
            self._identity.fill(scope)
        return scope

    def _choose(self, scope: Scope) -> Branch:
        for branch in self._branches:
            if branch.when is None or branch.when(scope):
                return branch
        raise Failed(Failure(Category.VALIDATION, Stage.VALIDATE, "no_branch", "no branch's `when` matches"))


# Reading an enum's member costs as much as a small step.
_DECODE, _FILTER, _TRANSFORM, _DELIVER = Stage.DECODE, Stage.FILTER, Stage.TRANSFORM, Stage.DELIVER
