"""Access to the operator's API and console."""

from typing import Literal

from pydantic import Field, SecretStr, ValidationInfo, field_validator

from gateway.config.models.base import Invalid, Model, Name, PositiveDuration, Secret, loading

SHORTEST_TOKEN = 16
MAKE_A_TOKEN = "make one with `openssl rand -hex 24`"


def token_problem(token: str) -> str | None:
    if len(token) < SHORTEST_TOKEN:
        return f"is shorter than {SHORTEST_TOKEN} characters, so it could be guessed"
    if not all("!" <= character <= "~" for character in token):
        return "has a space or a character that is not ASCII, so it cannot go in an HTTP header"
    return None


class Token(Model):
    """A token for one person or program."""

    name: Name = Field(description="Who holds it. The audit trail shows this name.")
    token: Secret = Field(description="The secret, of 16 characters or more. Take it from `${...}`.")
    role: Literal["read-only", "operator"] = Field(
        "read-only", description="Only an operator changes anything, or reads unmasked bytes."
    )

    @field_validator("token")
    @classmethod
    def _usable(cls, token: SecretStr, info: ValidationInfo) -> SecretStr:
        text = token.get_secret_value().strip()
        if not loading(info).lenient and (problem := token_problem(text)):
            raise Invalid(problem, MAKE_A_TOKEN)
        return SecretStr(text)


class Api(Model):
    """Access to the operator's API and console. With no token, nobody gets in."""

    tokens: tuple[Token, ...] = Field((), description="Who may come in, besides GATEWAY_OPERATOR_TOKEN.")
    session: PositiveDuration = Field(43200.0, description="How long a sign-in to the console lasts.")

    @field_validator("tokens")
    @classmethod
    def _distinct(cls, tokens: tuple[Token, ...], info: ValidationInfo) -> tuple[Token, ...]:
        for number, token in enumerate(tokens):
            for other in tokens[:number]:
                if other.name == token.name:
                    raise Invalid(f"two tokens are named `{token.name}`", "give each a name of its own")
                if other.token == token.token and not loading(info).lenient:
                    raise Invalid(
                        f"`{other.name}` and `{token.name}` have the same secret", "give each its own"
                    )
        return tokens
