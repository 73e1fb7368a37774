"""The steps that are expressions: filter, transform and template."""

from collections.abc import Callable
from typing import Any

from gateway.expressions import Expression, ExpressionError, MissingName
from gateway.model.failures import Category, Failure, Stage
from gateway.model.flags import REPLACED
from gateway.model.message import Scope


def filter_step(condition: Expression) -> Callable[[Scope], bool]:
    # Not `matches`: a misspelt field would then drop every message without a trace.
    return condition.holds


def transform_step(build: Callable[[Scope], Any]) -> Callable[[Scope], bool]:
    def step(scope: Scope) -> bool:
        scope["body"] = build(scope)
        scope[REPLACED] = True
        return True

    return step


def expression_failure(error: ExpressionError, stage: Stage) -> Failure:
    code = "missing" if isinstance(error, MissingName) else "expression"
    return Failure(Category.TRANSFORM, stage, code, str(error), place=str(error.place))
