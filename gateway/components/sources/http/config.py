"""The keys of `from.http`, and of `ingress` in gateway.yaml."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, field_validator

from gateway.config.models.base import (
    Invalid,
    Model,
    OneOrMany,
    PositiveDuration,
    ProjectPath,
    Secret,
    SigningSecret,
    Size,
)
from gateway.util.addresses import read_address

_CREDENTIAL = re.compile(r"authorization|cookie|token|secret|password|signature|api-?key")


def _token(token: SecretStr) -> SecretStr:
    if not token.get_secret_value().strip():
        raise Invalid("is empty", "make one with `openssl rand -hex 32`")
    return token


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,128}", name, re.ASCII):
        raise Invalid("is not a header's name", "write it as `X-Tenant`")
    return name.lower()


HeaderName = Annotated[str, AfterValidator(_header_name)]


class HttpSource(Model):
    """Takes POSTs, at the address that `ingress` in gateway.yaml names."""

    path: str = Field("", description="The URL's path; `/` and the route's name by default.")
    token: OneOrMany[Annotated[Secret, AfterValidator(_token)]] = Field(
        (), description="What the sender gives as `Authorization: Bearer`. Any of several will do."
    )
    token_header: HeaderName | None = Field(None, description="Another header that holds the bare token.")
    signature: OneOrMany[SigningSecret] = Field(
        (),
        description="A Standard Webhooks secret that signs each request. Any of several will do.",
    )
    headers: OneOrMany[HeaderName] = Field((), description="Request headers to copy, named in lower case.")
    max_body: Size | None = Field(None, description="A larger request is 413; `limits.max_body` by default.")
    max_backlog: int = Field(100_000, ge=1, description="With this many messages waiting, a request is 503.")

    @classmethod
    def key_problems(cls, data: dict[str, Any]) -> Iterator[Invalid]:
        if data.get("token") in (None, []) and data.get("signature") in (None, []):
            yield Invalid(
                "an HTTP source must know its sender",
                'add `token: "${SOME_TOKEN}"`, or `signature` with a secret',
            )
        if data.get("token_header") and not data.get("token"):
            yield Invalid("`token_header` has no token to look for", "add `token`", key="token_header")

    @field_validator("path")
    @classmethod
    def _a_path(cls, path: str) -> str:
        if not re.fullmatch(r"/[\w./~:@-]*", path):
            raise Invalid("is not a path", "write it as `/orders`, with no host, query or pattern")
        return path.rstrip("/") or "/"

    @field_validator("headers")
    @classmethod
    def _no_credentials(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        for name in names:
            if _CREDENTIAL.search(name) or name == info.data.get("token_header"):
                raise Invalid(
                    f"`{name}` holds a credential, which is never copied into a message", "remove it"
                )
        return names


class IngressTls(Model):
    """The certificate that HTTP sources show."""

    cert: ProjectPath = Field(description="The certificate and its chain, in PEM.")
    key: ProjectPath = Field(description="Its key, in PEM.")


class Ingress(Model):
    """The listener of the routes that have an HTTP source. It is opened only if there is one."""

    listen: str = Field("127.0.0.1:8081", description="As `HOST:PORT`. All workers share it.")
    timeout: PositiveDuration = Field(
        30.0,
        description="For a request's headers, and again for its body. An idle connection ends then.",
    )
    tls: IngressTls | None = Field(None, description="Serves https.")

    @field_validator("listen")
    @classmethod
    def _an_address(cls, listen: str) -> str:
        address = read_address(listen)
        if not address or not address[1]:
            raise Invalid(
                "is not an address", "write it as `127.0.0.1:8081`, or `0.0.0.0:8081` for all interfaces"
            )
        return listen

    @property
    def address(self) -> tuple[str, int]:
        address = read_address(self.listen)
        assert address is not None
        return address
