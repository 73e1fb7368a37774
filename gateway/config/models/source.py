"""Where a route's messages come from."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationInfo, field_validator

from gateway.config.models.base import (
    DatabaseUrl,
    Invalid,
    Model,
    Name,
    OneOrMany,
    PositiveDuration,
    ProjectPath,
    Secret,
    SigningSecret,
    Size,
    format_that,
    with_keys,
)
from gateway.config.registry import FORMATS
from gateway.util.addresses import read_address

_CREDENTIAL = re.compile(r"authorization|cookie|token|secret|password|signature|api-?key")


class Binding(Model):
    """Binds the source queue to an exchange."""

    exchange: Name = Field(description="The exchange to bind to.")
    keys: OneOrMany[str] = Field(("#",), description="Routing keys or topic patterns.")


class Outbox(Model):
    """A table that an application writes messages to, in its own transactions."""

    table: str = Field("gateway_outbox", description="As `name` or `schema.name`; see `gateway outbox ddl`.")
    url: DatabaseUrl | None = Field(
        None, description="The application's database; the gateway's own by default."
    )
    poll: PositiveDuration = Field(
        1.0, description="The time between looks at the table, if no NOTIFY comes."
    )

    @field_validator("table")
    @classmethod
    def _a_table(cls, table: str) -> str:
        return table_name(table)


def table_name(table: str) -> str:
    """In lower case, as PostgreSQL reads a name without quotes."""
    if not re.fullmatch(r"([A-Za-z_][\w-]{0,62}\.)?[A-Za-z_]\w{0,55}", table, re.ASCII):
        raise Invalid("is not a table's name", "write `name` or `schema.name`, in letters, digits and `_`")
    return table.lower()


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


def _may_be_bare(value: object) -> object:
    return {} if value is None or value is True else value


@with_keys(format={key: it for format in FORMATS.all().values() for key, it in format.options().items()})
class Source(Model):
    """Where a route's messages come from."""

    queue: Name = Field(
        "",
        description="Used as it is if it exists, else declared as a quorum queue. "
        "With `outbox` or `http` it is optional, and `<namespace>.<route>.in` by default.",
    )
    outbox: Annotated[Outbox | None, BeforeValidator(_may_be_bare)] = Field(
        None, description="Publishes the rows of an application's table to the queue."
    )
    http: HttpSource | None = Field(None, description="Publishes POSTed bodies to the queue.")
    bind: OneOrMany[Binding] = Field((), description="Exchanges to bind the queue to.")
    format: Annotated[str, format_that(lambda format: format.can("read"))] = Field(
        "json", description="How a body is read."
    )

    @classmethod
    def key_problems(cls, data: dict[str, Any]) -> Iterator[Invalid]:
        # An unknown key is most likely the missing one misspelt, and is reported as that.
        if (
            not {"queue", "outbox"} & set(data)
            and data.get("http") is None
            and set(data) <= set(cls.model_fields)
        ):
            yield Invalid("one of `queue`, `outbox`, `http` is needed", "add one, such as `queue: orders`")

    @property
    def bindings(self) -> list[tuple[str, str]]:
        return [(binding.exchange, key) for binding in self.bind for key in binding.keys]

    def completed(self, namespace: str, route: str) -> "Source":
        """With the defaults that depend on the route's name."""
        http = self.http and self.http.model_copy(update={"path": self.http.path or f"/{route}"})
        return self.model_copy(
            update={"queue": self.queue or source_exchange(namespace, route), "http": http}
        )


def source_exchange(namespace: str, route: str) -> str:
    """The exchange through which an outbox or HTTP source feeds its queue, and that queue's default name."""
    return f"{namespace}.{route}.in"
