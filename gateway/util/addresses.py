"""Reads the HOST:PORT that a server is told to listen on."""

import re

from gateway.util.errors import InvalidInput

# `run` sets this variable from `--listen`, so that it also reaches its workers, and each reload.
CONSOLE_URL = "GATEWAY_CONSOLE_URL"
_ADDRESS = re.compile(r"(?:([\w.-]+)|\[([\da-fA-F:.]+)\]):(\d{1,5})", re.ASCII)


def read_address(text: str) -> tuple[str, int] | None:
    """An IPv6 host is written in brackets, and given without them. Port 0 means any that is free."""
    match = _ADDRESS.fullmatch(text)
    return (match[1] or match[2], int(match[3])) if match and int(match[3]) < 65536 else None


def listen_option(text: str) -> tuple[str, int]:
    if address := read_address(text):
        return address
    raise InvalidInput(f"--listen {text!r} is not HOST:PORT, such as 127.0.0.1:8080")
