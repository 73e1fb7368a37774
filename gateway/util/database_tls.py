"""How a PostgreSQL URL's TLS options are read."""

import os
from urllib.parse import parse_qs, urlsplit


def implied_sslmode(url: str) -> str | None:
    """Who names a CA wants it checked. Without an `sslmode` the driver would ignore it, and TLS too."""
    options = parse_qs(urlsplit(url).query)
    unsaid = "sslmode" not in options and "PGSSLMODE" not in os.environ
    return "verify-full" if unsaid and "sslrootcert" in options else None
