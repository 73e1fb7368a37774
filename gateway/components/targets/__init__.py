"""Where a message ends up: HTTP, AMQP, SQL or a Python function."""

from typing import TYPE_CHECKING

from gateway.clients import Clients
from gateway.components.targets.amqp.target import Amqp
from gateway.components.targets.http.target import Http
from gateway.components.targets.postgres.target import Postgres
from gateway.components.targets.python.target import Python
from gateway.components.targets.rules import Rules
from gateway.config.models.route import Branch, Route
from gateway.engine.target import Target
from gateway.expressions import Invalid

if TYPE_CHECKING:
    from gateway.config import Project


def compile_target(route: Route, branch: Branch, project: "Project", clients: Clients) -> Target:
    """Raises Invalid, as for a function that cannot be loaded."""
    rules, replies = Rules((*branch.classify, *route.classify)), branch.reply is not None
    if branch.for_each:
        _check_lookup_of_items(branch)
    if branch.http:
        return Http(branch.http, route, rules, replies, clients)
    if branch.amqp:
        return Amqp(branch.amqp, route, project.settings.namespace, clients)
    if branch.postgres:
        return Postgres(branch.postgres, route, rules, replies, clients)
    assert branch.python
    return Python(branch.python, project, replies)


def _check_lookup_of_items(branch: Branch) -> None:
    if not (verify := branch.http and branch.http.verify):
        return
    if branch.reply:
        raise Invalid("`verify` cannot go with both `for_each` and `reply`", "remove one", place=verify.place)
    asked = (verify.url, verify.found, verify.absent, *verify.headers.values())
    of_item = {"body", "item", branch.as_, "index", "ids", "idempotency_key"}
    if not any(each and each.names & of_item for each in asked):
        # Once one item had arrived, all the others would pass for delivered.
        raise Invalid("under `for_each`, `verify` must ask about one item", "use `item`", place=verify.place)
