"""What is wrong with a project, in a form that people and tools can act on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from gateway.expressions.source import Place
from gateway.util.errors import InvalidInput

Severity = Literal["error", "warning"]


@dataclass(frozen=True, order=True)
class Problem:
    """`file` is relative to the project; `line` counts from 1, and is 0 for a file as a whole."""

    file: str
    line: int
    message: str
    fix: str = ""
    severity: Severity = "error"

    @classmethod
    def at(cls, place: Place, message: str, fix: str = "", severity: Severity = "error") -> Self:
        return cls(place.file, place.line, message, fix, severity)

    def __str__(self) -> str:
        text = f"{Place(self.file, self.line)}: {self.severity}: {self.message}"
        return text + "\n  fix: " + self.fix.replace("\n", "\n    ") if self.fix else text


class ProjectInvalid(InvalidInput):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        count = sum(problem.severity == "error" for problem in self.problems)
        heading = f"the project has {count} problem{'' if count == 1 else 's'}"
        super().__init__("\n".join([heading, *map(str, self.problems)]))
