"""What a Python hook imports."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gateway.model.failures import PermanentError, TransientError
    from gateway.model.message import Message

__all__ = ["Message", "PermanentError", "TransientError"]


def __getattr__(name: str) -> Any:
    # On demand, so that a command pays only for what it uses.
    if name not in __all__:
        raise AttributeError(f"module 'gateway' has no attribute {name!r}")
    from gateway.model import failures, message

    return getattr(message if name == "Message" else failures, name)
