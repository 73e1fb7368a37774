"""Who may come in: tokens, and the console's sessions.

A session is its end time and an id, signed with the token that opened it. So every process that knows the
token accepts it, and it ends when the token is removed or changed. Only a sign-out is stored, by that id.
"""

import hmac
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gateway.config.models.api import MAKE_A_TOKEN, Api, token_problem
from gateway.util.errors import InvalidInput

VARIABLE = "GATEWAY_OPERATOR_TOKEN"
NO_TOKENS = (
    f"no token is configured, so nobody gets in. Set `{VARIABLE}` and restart, "
    "or add one under `api.tokens` in gateway.yaml and reload"
)


@dataclass(frozen=True)
class Token:
    """A token, under the name of the person or program that has it."""

    name: str
    operator: bool
    secret: str = field(repr=False)

    def _sign(self, purpose: str, text: str) -> str:
        return hmac.new(self.secret.encode(), _bytes(f"{purpose}:{text}"), "sha256").hexdigest()

    def open_session(self, until: float) -> str:
        payload = f"{int(until)}.{secrets.token_hex(8)}"
        return f"{payload}.{self._sign('session', payload)}"

    def opened(self, session: str, now: float) -> bool:
        payload, _, signature = session.rpartition(".")
        return same(signature, self._sign("session", payload)) and now < int(payload.partition(".")[0])

    def csrf(self, session: str) -> str:
        """What a form must send back, which another site cannot know."""
        return self._sign("csrf", session)


def session_id(session: str) -> str:
    return session.split(".")[1]


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(_bytes(given), _bytes(expected))


def environment_token() -> str | None:
    token, source = os.environ.get(VARIABLE, "").strip(), VARIABLE
    if not token:
        if not (name := os.environ.get(f"{VARIABLE}_FILE")):
            return None
        source = f"the token in the file that {VARIABLE}_FILE names"
        try:
            token = Path(name).read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8 text")
            raise InvalidInput(f"{source} cannot be read: {cause}") from None
    if problem := token_problem(token):
        raise InvalidInput(f"{source} {problem}; {MAKE_A_TOKEN}")
    return token


def tokens(api: Api) -> list[Token]:
    """As of now: a token's file may have been replaced or removed since the start."""
    found = [Token(it.name, it.role == "operator", it.token.get_secret_value()) for it in api.tokens]
    with suppress(InvalidInput):
        if secret := environment_token():
            found.append(Token("operator", True, secret))
    return found


def by_secret(known: Sequence[Token], secret: str) -> Token | None:
    return next((token for token in known if same(secret.strip(), token.secret)), None)


def by_session(known: Sequence[Token], session: str, now: float) -> Token | None:
    return next((token for token in known if token.opened(session, now)), None)
