"""What the doctor reports, and the fix for each way in which a service does not let us in."""

import re
from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warning", "problem", "unreachable"]


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    text: str
    fix: str = ""


# By the words of the driver or the server; the first match wins.
_FIXES = [
    ("certificate has expired", "renew the server's certificate"),
    ("mismatch", "in {url}, name the server as its certificate does"),
    ("certificate verify failed", "in {url}, name the CA that signed the server's certificate"),
    ("certificate.required|client certificate", "in {url}, name a client certificate and its key"),
    ("no such file|PEM|NO_CERTIFICATE", "correct the path of each certificate and key in {url}"),
    ("wrong.version|rejected SSL", "that port speaks no TLS: correct the port in {url}, or turn TLS on"),
    ("pg_hba", "allow this host, role and kind of connection in pg_hba.conf"),
    ("login was refused|authentication failed", "correct the user and password in {url}"),
    (
        "vhost",
        "correct the vhost in {url}, or run `rabbitmqctl add_vhost` and `rabbitmqctl set_permissions` for it",
    ),
    ('database ".*" does not exist', "create the database, or correct its name in {url}"),
    ("permission denied for database", "GRANT CONNECT on the database to the role"),
    ("unrecognized configuration parameter", "remove that option from {url}"),
]


def not_let_in(subject: str, error: Exception, url: str) -> Finding:
    """`url` says where the service's URL is set."""
    usual = "see that the server is running, and that {url} has its host, port and scheme"
    fix = next((fix for words, fix in _FIXES if re.search(words, str(error), re.I)), usual)
    return Finding("unreachable", subject, str(error), fix.format(url=url))
