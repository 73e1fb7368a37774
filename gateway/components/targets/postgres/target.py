"""The `postgres` target."""

from typing import Any

from gateway.clients import Clients
from gateway.clients.calls import BUSY, CallError, Rows
from gateway.components.formats import writing as formats
from gateway.components.targets import rules
from gateway.components.targets.base import Part, Sending, failed_call, idempotency_key
from gateway.config.models.route import Route
from gateway.config.models.targets import PostgresTarget
from gateway.model import jsontext
from gateway.model.classify import repeat_is_safe
from gateway.model.message import Scope
from gateway.model.outcome import DELIVERED, Outcome, held
from gateway.model.repeats import refuse_repeats


class Postgres:
    verify_after = None

    def __init__(
        self, config: PostgresTarget, route: Route, classify: rules.Rules, replies: bool, clients: Clients
    ) -> None:
        self.config, self.statement, self.place = config, config.statement, str(config.place)
        self.rules, self.replies = classify, replies
        self.sql = clients.sql(
            "deliver", config.url.get_secret_value(), config.timeout, config.connect_timeout
        )
        self._params = [(name, value.build) for name, value in config.params.items()]
        self._may_hold_xml = route.from_.format == "xml" or bool(route.lookup_names)
        self._reads_key = any("idempotency_key" in value.names for value in config.params.values())

    def prepare(self, scope: Scope, dedupe_key: str | None, part: Part | None = None) -> "Write":
        envelope = scope.envelope
        if self._reads_key:
            scope["idempotency_key"] = idempotency_key(envelope, dedupe_key, part)
        values = {name: build(scope) for name, build in self._params}
        if self._may_hold_xml:
            refuse_repeats(values)  # when they are bound, it would fail the whole group
        return Write(
            self,
            values,
            repeat_is_safe(self.config.idempotent, envelope.id_generated, dedupe_key),
            scope if self.rules.read_scope else None,
        )


class Write(Sending):
    __slots__ = ("_rows", "_scope", "_target", "_values", "repeat_safe")
    _rows: Rows

    def __init__(
        self, target: Postgres, values: dict[str, Any], repeat_safe: bool, scope: Scope | None
    ) -> None:
        self._target, self._values, self.repeat_safe, self._scope = target, values, repeat_safe, scope

    async def send(self, transaction: Any = None) -> Outcome:
        target = self._target
        try:
            self._rows = await target.sql.run(
                target.statement, self._values, target.replies, target.config.expect_rows, transaction
            )
        except CallError as raised:
            if raised.code == BUSY:
                return held(1.0)
            if error := self._overrule(raised):
                return failed_call(error, self.repeat_safe, target.place)
            self._rows = Rows(0)
        return DELIVERED

    def _overrule(self, error: CallError) -> CallError | None:
        response = {"sqlstate": error.code, "message": error.detail}
        try:
            rule = rules.first_match(
                self._target.rules.applying_to(error.code), self._scope, lambda _: response
            )
        except CallError as broken:
            broken.may_have_acted = error.may_have_acted
            return broken
        return rules.apply(rule, error, error.category) if rule else error

    def response(self) -> tuple[bytes, str | None]:
        result = {"count": self._rows.count, "rows": self._rows.rows}
        return jsontext.dumps(result), formats.MEDIA_TYPES["json"]

    def preview(self) -> list[dict[str, Any]]:
        return [{"sql": self._target.statement.text, "params": self._values}]
