"""The `python` target."""

import copy
from typing import TYPE_CHECKING, Any

from gateway.components.formats import writing as formats
from gateway.components.formats.xml.reading import with_plain_lists
from gateway.components.hooks.calling import load_hook
from gateway.components.targets.base import Part, Sending, idempotency_key
from gateway.config.models.targets import PythonTarget
from gateway.model.classify import repeat_is_safe, under_repeat_rule
from gateway.model.failures import Category, Failed, Stage
from gateway.model.message import Message, Scope
from gateway.model.outcome import DELIVERED, Outcome, failed

if TYPE_CHECKING:
    from gateway.config import Project

# As the code of a TransientError, these say that the function had no effect.
_NO_EFFECT = (Category.UNAVAILABLE, Category.RATE_LIMITED)


class Python:
    verify_after = None

    def __init__(self, config: PythonTarget, project: "Project") -> None:
        self.config = config
        self.hook = load_hook(config.call, project, config.timeout, Stage.DELIVER, config.place_of("call"))

    def prepare(self, scope: Scope, dedupe_key: str | None, part: Part | None = None) -> "Invocation":
        envelope = scope.envelope
        scope["idempotency_key"] = idempotency_key(envelope, dedupe_key, part)
        return Invocation(
            self, scope, repeat_is_safe(self.config.idempotent, envelope.id_generated, dedupe_key)
        )


class Invocation(Sending):
    __slots__ = ("_result", "_scope", "_target", "repeat_safe")
    _result: Any

    def __init__(self, target: Python, scope: Scope, repeat_safe: bool) -> None:
        self._target, self._scope, self.repeat_safe = target, scope, repeat_safe

    async def send(self, transaction: Any = None) -> Outcome:
        try:
            self._result = await self._target.hook(self._scope)
        except Failed as error:
            failure = error.failure
            if failure.category is Category.SERVER_ERROR and failure.code in _NO_EFFECT:
                failure.category = Category(failure.code)
            return failed(under_repeat_rule(failure, self.repeat_safe))
        return DELIVERED

    def response(self) -> tuple[bytes, str | None]:
        result = self._result.body if isinstance(self._result, Message) else self._result
        return formats.write(result, None, self._target.config.place)

    def preview(self) -> list[dict[str, Any]]:
        return [
            {"call": self._target.config.call, "body": copy.deepcopy(with_plain_lists(self._scope["body"]))}
        ]
