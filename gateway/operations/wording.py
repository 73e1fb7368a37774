"""What the commands and the console both say."""

from collections.abc import Iterable

from gateway.util.errors import NotFound
from gateway.util.spelling import nearest


def counted(count: int, noun: str = "message") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def no_such_route(route: str, routes: Iterable[str]) -> NotFound:
    names = sorted(routes)
    return NotFound(
        f"there is no route `{route}`" + (f"; {nearest(route, names, 'routes')}" if names else "")
    )


def no_worker(routes: Iterable[str]) -> str:
    return f"no worker is running the route {', '.join(f'`{route}`' for route in routes)}"


def resumed(route: str, batch: int | None, was_paused: bool) -> str:
    if batch:
        return f"`{route}` lets {counted(batch)} through, and stays paused."
    return f"`{route}` is resumed." if was_paused else f"`{route}` was not paused."
