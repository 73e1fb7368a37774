"""Local services, and the `dev` and `demo` commands that run on them. Needs the `dev` extra."""

from importlib.util import find_spec

from gateway.util.errors import InvalidInput

if _missing := [name for name in ("rattler", "psutil", "watchfiles") if find_spec(name) is None]:
    raise InvalidInput(
        f"local services need the `dev` extra (missing: {', '.join(_missing)}). "
        "Install gateway again with it; in a clone: pip install '.[dev]'"
    )
