"""What the built-in targets share."""

from gateway.clients.calls import CallError
from gateway.model.failures import Stage
from gateway.model.outcome import Outcome, failed


def failed_call(error: CallError, place: str) -> Outcome:
    return failed(error.failure(Stage.DELIVER, place), may_have_acted=error.may_have_acted)
