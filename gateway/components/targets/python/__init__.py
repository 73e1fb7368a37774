"""The `python` target."""

from typing import TYPE_CHECKING

from gateway.components.targets import Site, Span, TargetType
from gateway.components.targets.python.config import PythonTarget

if TYPE_CHECKING:
    from gateway.engine.target import Target


class PythonType(TargetType[PythonTarget]):
    """Calls a function of the project."""

    takes = PythonTarget | None
    offline, runs_python = "real", True

    def destination(self, route: str) -> str:
        return f"python:{self.config.call}"

    def span(self) -> Span:
        return self.config.call, "CLIENT", {"code.function.name": self.config.call}

    def compile(self, site: Site) -> "Target":
        from gateway.components.targets.python.target import Python

        return Python(self.config, site.project, site.replies)
