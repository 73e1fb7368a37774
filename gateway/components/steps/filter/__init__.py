"""The `filter` step."""

from gateway.components.steps import Run, Site, StepType
from gateway.expressions import Expression
from gateway.model.failures import Stage


class Filter(StepType[Expression]):
    """A message goes on only if this holds."""

    takes = Expression | None
    stage, may_filter, only_judges = Stage.FILTER, True, True

    def compile(self, site: Site) -> Run:
        # Not `matches`: a misspelt field would then drop every message without a trace.
        return self.config.holds
