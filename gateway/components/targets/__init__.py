"""Where a message ends up: HTTP, AMQP, SQL or a Python function, with `for_each` and `reply` around them."""

from typing import TYPE_CHECKING

from gateway.clients import Clients
from gateway.components.targets.amqp.reply import Replying
from gateway.components.targets.amqp.target import Amqp
from gateway.components.targets.base import Kind, Target
from gateway.components.targets.http.target import Http
from gateway.components.targets.postgres.target import Postgres
from gateway.components.targets.python.target import Python
from gateway.components.targets.rules import Rules
from gateway.components.targets.split import Splitting
from gateway.config.models.route import Branch, Route
from gateway.expressions import Invalid
from gateway.model.classify import Idempotent, repeat_is_safe
from gateway.model.envelope import Envelope

if TYPE_CHECKING:
    from gateway.config import Project

__all__ = ["compile_target", "default_concurrency", "may_act_twice", "safe_to_repeat"]

_PARTS_AT_ONCE = 32


def compile_target(route: Route, branch: Branch, project: "Project", clients: Clients) -> Target:
    """Raises Invalid, as for a function that cannot be loaded."""
    rules, replies = Rules((*branch.classify, *route.classify)), branch.reply is not None
    namespace = project.settings.namespace
    kind: Kind
    if branch.http:
        kind = Http(branch.http, route, rules, replies, clients)
    elif branch.amqp:
        kind = Amqp(branch.amqp, route, namespace, clients)
    elif branch.postgres:
        kind = Postgres(branch.postgres, route, rules, replies, clients)
    else:
        assert branch.python
        kind = Python(branch.python, project)
    if branch.reply:
        kind = Replying(kind, branch.reply, route.name, namespace, clients)
    if branch.for_each is None:
        return kind
    _check_lookup_of_parts(branch)
    # Calls go one by one, so that `concurrency` stays the number in flight; an envelope notes one reply.
    at_once = _PARTS_AT_ONCE if _is_batched(branch) and not replies else 1
    return Splitting(kind, branch.for_each, branch.as_, at_once)


def _check_lookup_of_parts(branch: Branch) -> None:
    if not (verify := branch.http and branch.http.verify):
        return
    if branch.reply:
        raise Invalid("`verify` cannot go with both `for_each` and `reply`", "remove one", place=verify.place)
    asked = (verify.url, verify.found, verify.absent, *verify.headers.values())
    of_item = {"body", "item", branch.as_, "index", "ids", "idempotency_key"}
    if not any(each and each.names & of_item for each in asked):
        # Once one item had arrived, all the others would pass for delivered.
        raise Invalid("under `for_each`, `verify` must ask about one item", "use `item`", place=verify.place)


def _is_batched(branch: Branch) -> bool:
    return bool(branch.amqp or branch.postgres)


def _idempotence(route: Route) -> list[Idempotent]:
    return [getattr(branch.target, "idempotent", True) for branch in route.to]


def may_act_twice(route: Route) -> bool:
    """Whether some branch is `idempotent: false` or `by_key`."""
    return any(idempotent is not True for idempotent in _idempotence(route))


def safe_to_repeat(route: Route, envelope: Envelope) -> bool:
    """Whether this message may be sent again, whichever branch it took."""
    some_key = "" if route.dedupe else None
    return all(repeat_is_safe(each, envelope.id_generated, some_key) for each in _idempotence(route))


def default_concurrency(route: Route) -> int:
    """For a route that sets no `concurrency`: what its most delicate branch can take."""

    def of(branch: Branch) -> int:
        if not _is_batched(branch):
            return 32
        if branch.for_each:
            return 128
        # Each write in flight at a crash is parked as `unknown_outcome`, for a person to look into.
        return 256 if branch.postgres and branch.postgres.idempotent is False else 1000

    return min(map(of, route.to))
