"""What every operation on parked messages needs: the store, who is asking, and what must be masked."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from gateway.store import Database
from gateway.store.database import Row
from gateway.views import View, Viewer

if TYPE_CHECKING:
    from gateway.config import Project

T = TypeVar("T")

# One thread, so that one decoded body is in memory at a time, however many people are looking.
_aside = ThreadPoolExecutor(1, "views")


async def map_views(viewer: Viewer, rows: Iterable[Row], take: Callable[[View], T]) -> list[T]:
    """Decodes and masks off the event loop, which the console shares with the routes."""
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_aside, lambda: [take(viewer.view(row)) for row in rows])


@dataclass(frozen=True)
class OperatorContext:
    database: Database
    actor: str  # for the audit trail
    sensitive: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by route, in the project's files
    max_body: int = 8 << 20

    @classmethod
    def of(cls, database: Database, actor: str, project: "Project") -> "OperatorContext":
        sensitive = {name: route.sensitive for name, route in project.routes.items()}
        return cls(database, actor, sensitive, project.settings.limits.max_body)

    async def viewer(self) -> Viewer:
        """Masks by the project's files, and by what workers have deployed."""
        rows = await self.database.fetch("SELECT route, paths FROM {schema}.sensitive_paths")
        sensitive = {route: set(paths) for route, paths in rows}
        for route, paths in self.sensitive.items():
            sensitive.setdefault(route, set()).update(paths)
        return Viewer(sensitive, self.max_body)
