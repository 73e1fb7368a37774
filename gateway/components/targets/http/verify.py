"""The `verify` lookup: does the target have the message whose call went unanswered?"""

from gateway.clients import Clients
from gateway.clients.caller import Address, Caller
from gateway.clients.calls import Answer, CallError, Request
from gateway.components.answers import as_response, misread, soap_fault
from gateway.components.formats.xml.reading import Repeated
from gateway.components.targets.http.config import HttpTarget, Verify
from gateway.expressions import Expression, ExpressionError
from gateway.model.failures import Failed
from gateway.model.message import Scope

_ABSENT = (404, 410)


class Verifier:
    def __init__(
        self, config: Verify, target: HttpTarget, caller: Caller, clients: Clients, repeated: Repeated
    ) -> None:
        self._found, self._absent = config.found, config.absent
        self.reads_scope = bool(config.found or config.absent)
        self._caller, self._repeated = caller, repeated
        self._http = clients.http("verify", caller.connection)
        shared = {name: value for name, value in target.headers.items() if not _describes_the_write(name)}
        self._address = Address(config.url, shared | config.headers, caller.secrets)
        # Credentials in the target's URL go to its own host only.
        self._credentials = caller.address.credentials if config.url.origin == target.url.origin else {}

    def request(self, scope: Scope) -> Request:
        return Request("GET", self._address.url(scope), self._address.headers(scope, dict(self._credentials)))

    async def ask(self, request: Request, scope: Scope | None) -> tuple[bool | None, Answer | None]:
        """Found, absent or None for anything else; and the answer, if there was one."""
        try:
            answer = await self._caller.call(request, True, self._http)
        except CallError:
            return None, None
        if answer.status in _ABSENT:
            return False, answer
        if not 200 <= answer.status < 300 or soap_fault(answer):
            return None, answer
        if scope is None or not self.reads_scope:
            return True, answer
        if answer.flaw:
            return None, answer
        scope = scope.with_names(response=as_response(answer, self._repeated))
        found, absent = _holds(self._found, scope), _holds(self._absent, scope)
        if self._absent is None:
            return found, answer
        if self._found is None:
            return None if absent is None else not absent, answer
        return (None if bool(found) == bool(absent) else bool(found)), answer


def _describes_the_write(header: str) -> bool:
    return header.lower().startswith(("content-", "if-", "idempotency-key", "soapaction"))


def _holds(condition: Expression | None, scope: Scope) -> bool | None:
    # Not `matches`: an answer of an unexpected shape must not pass for "absent", and the write be repeated.
    try:
        met = None if condition is None else bool(condition.holds(scope))
        return None if misread(scope["response"]) else met
    except (ExpressionError, Failed):
        return None
