"""Generated Python code, and how a failure in it finds its way back to the route file.

An expression becomes one Python expression with no checks in it, so a path costs its dictionary lookups.
Each operation that can fail, a "site", starts a line of its own. After a failure the traceback's line number
tells which one it was. Only names and constants of the route's author are ever written into the code.
"""

import decimal
from collections.abc import Callable
from typing import Any, NamedTuple

from gateway.expressions.errors import ExpressionError, MissingName
from gateway.expressions.source import Place
from gateway.expressions.values import MISSING, Absent, Refused, holds
from gateway.model.failures import Failed

_FUNCTION = """def run(scope):
    try:
        return {code}
    except Exception as error:
        {on_error}
"""


def cause_of(error: Exception) -> str:
    """Only our own words are shown: another exception's text may quote the value."""
    if isinstance(error, Refused | Failed):
        return str(error)
    if isinstance(error, decimal.DecimalException | OverflowError):
        return "the result is out of range, or has too many digits to be exact"
    return f"it cannot be done with these values ({type(error).__name__})"


class Site(NamedTuple):
    label: str
    place: Place
    is_path: bool = False


class Program:
    """Collects the code of one function."""

    def __init__(self, place: Place) -> None:
        self._whole = Site("the expression", place)
        self._sites: list[Site] = []
        self._lines: dict[int, Site] = {}
        self._variables = 0
        self._names: dict[str, Any] = {"__builtins__": {}, "Exception": Exception}

    def constant(self, value: Any) -> str:
        if value is None or type(value) in (str, bool):
            return repr(value)
        name = f"k{len(self._names)}"
        self._names[name] = value
        return name

    def variable(self) -> str:
        self._variables += 1
        return f"v{self._variables}"

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def site(self, code: str, site: Site) -> str:
        self._sites.append(site)
        return f"(\n\0{len(self._sites) - 1}\0{code})"

    def or_missing(self, code: str) -> str:
        """Code that gives MISSING where `code` would fail on a missing name."""
        return self.call(self._attempt, f"lambda: {code}")

    def either(self, left: str, right: str) -> str:
        """`or` in a condition: one true side is enough, even if the other reads a missing name."""
        return self.call(self._either, f"lambda: {left}", f"lambda: {right}")

    def function(self, code: str, *, condition: bool = False) -> Callable[[Any], Any]:
        if condition:
            code, on_error = f"True if {code} else False", f"return {self.call(self._no_match, 'error')}"
        else:
            on_error = f"raise {self.call(self._explain, 'error')} from None"
        lines = _FUNCTION.format(code=code, on_error=on_error).split("\n")
        for index, line in enumerate(lines):
            if line.startswith("\0"):
                _, site, lines[index] = line.split("\0")
                self._lines[index + 1] = self._sites[int(site)]
        exec(compile("\n".join(lines), "<expression>", "exec"), self._names)
        function: Callable[[Any], Any] = self._names["run"]
        return function

    def _attempt(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            self._no_match(error)
            return MISSING

    def _either(self, left: Callable[[], Any], right: Callable[[], Any]) -> Any:
        if (found := self._attempt(left)) is MISSING:
            return found if holds(found := right()) else left()
        return found if holds(found) else right()

    def _no_match(self, error: Exception) -> bool:
        explained = self._explain(error)
        if not isinstance(explained, MissingName):
            raise explained from None
        return False

    def _explain(self, error: Exception) -> ExpressionError:
        if isinstance(error, ExpressionError):
            return error
        site, step = self._whole, error.__traceback__
        while step:
            if step.tb_frame.f_globals is self._names:
                site = self._lines.get(step.tb_lineno, site)
            step = step.tb_next
        if site.is_path and isinstance(error, LookupError | TypeError):
            return MissingName(f"{site.label} is missing", site.place)
        kind = MissingName if isinstance(error, Absent) else ExpressionError
        return kind(f"{site.label}: {cause_of(error)}", site.place)
