"""A route's `classify` rules, which come ahead of the category table."""

from collections.abc import Callable, Iterable
from typing import Any

from gateway.clients.calls import CallError
from gateway.config.models.route import Classify
from gateway.expressions import ExpressionError
from gateway.model.classify import overruled
from gateway.model.failures import Category, Failed
from gateway.model.message import Scope


class Rules:
    def __init__(self, rules: Iterable[Classify]) -> None:
        self._rules = tuple(rules)
        # Only then is a message's scope kept during its call.
        self.read_scope = any(rule.when for rule in self._rules)
        self._by_code: dict[int | str, list[Classify]] = {}

    def applying_to(self, code: int | str) -> list[Classify]:
        """The rules for an HTTP status or an SQLSTATE."""
        if code not in self._by_code:
            self._by_code[code] = [rule for rule in self._rules if _covers(rule, code)]
        return self._by_code[code]


def _covers(rule: Classify, code: int | str) -> bool:
    if isinstance(code, str):
        return code.startswith(rule.sqlstate)
    return code in rule.status if rule.status else not rule.sqlstate


def _reads_body(rule: Classify) -> bool:
    paths = rule.when.paths if rule.when else ()
    return any(p.parts[0] == "response" and p.parts[1:2] not in (("status",), ("headers",)) for p in paths)


def first_match(
    rules: list[Classify], scope: Scope | None, response: Callable[[bool], Any]
) -> Classify | None:
    """`response` gives that name, told whether its body will be read. Raises CallError."""
    for rule in rules:
        if rule.when is None:
            return rule
        assert scope is not None
        try:
            if rule.when.matches(scope.with_names(response=response(_reads_body(rule)))):
                return rule
        except (ExpressionError, Failed) as error:
            why = error.failure.error if isinstance(error, Failed) else error
            problem = f"the target answered, and a `classify` rule failed: {why}"
            raise CallError(Category.TRANSFORM, "classify", problem, may_have_acted=True) from None
    return None


def apply(rule: Classify, error: CallError, was: Category | None) -> CallError | None:
    """The error under the rule's verdict, or None for a success. `was` is the table's verdict."""
    category = overruled(was, rule.as_)
    if category is None:
        return None
    # `transient` says that a later try may work, not that this one had no effect: a 500 stays in doubt.
    doubt = error.may_have_acted and was is not None and rule.as_ == "transient"
    return CallError(
        category,
        error.code,
        f"{error.error}; {rule.as_} by the rule at {rule.place}",
        detail=error.detail,
        may_have_acted=doubt,
        response=error.response,
        retry_after=error.retry_after,
    )
