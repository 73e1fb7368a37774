"""What the standard OTEL_* variables ask for. Nothing is exported unless they name a collector.

The SDK reads the endpoint, headers, certificates, sampler and batching by itself. Choosing the
exporter is left to the program, and is done here.
"""

import os
import threading
from collections.abc import Callable, Collection
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal

import structlog

from gateway.clients.tracecontext import PROPAGATORS, names_in
from gateway.util.errors import InvalidInput

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

log = structlog.get_logger()

Signal = Literal["TRACES", "METRICS"]

_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_EXPORTERS = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
}
# `/metrics` is always served, so `prometheus` asks for nothing more.
_EXPORTER_NAMES = {"TRACES": ("otlp", "none"), "METRICS": ("otlp", "prometheus", "none")}
_DEFAULT_TIMEOUT = 10.0
_LAST_EXPORT_SECONDS = 3.0


def check_settings() -> None:
    """Raises InvalidInput for an export that cannot work, and warns of each value that is ignored."""
    _warn_of_unknown("OTEL_PROPAGATORS", PROPAGATORS)
    for signal in ("TRACES", "METRICS"):
        _warn_of_unknown(f"OTEL_{signal}_EXPORTER", _EXPORTER_NAMES[signal])
        if wanted(signal):
            _exporter_class(signal)


def _warn_of_unknown(variable: str, known: Collection[str]) -> None:
    for name in sorted(names_in(variable).difference(known)):
        log.warning("setting ignored", variable=variable, value=name, supported=", ".join(known))


def _setting(signal: Signal, name: str) -> tuple[str, str]:
    """The variable that applies, and its value. An empty one counts as unset."""
    own = f"OTEL_EXPORTER_OTLP_{signal}_{name}"
    variable = own if os.getenv(own, "").strip() else f"OTEL_EXPORTER_OTLP_{name}"
    return variable, os.getenv(variable, "").strip()


def wanted(signal: Signal) -> bool:
    if names_in("OTEL_SDK_DISABLED") == {"true"}:
        return False
    chosen = names_in(f"OTEL_{signal}_EXPORTER").intersection(_EXPORTER_NAMES[signal])
    return "otlp" in chosen if chosen else bool(_setting(signal, "ENDPOINT")[1])


def wants_deltas() -> bool:
    return bool(names_in("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE") & {"delta", "lowmemory"})


def exporter(signal: Signal) -> Any:
    # The specification counts milliseconds, and the Python SDK would read seconds.
    milliseconds = _setting(signal, "TIMEOUT")[1]
    timeout = int(milliseconds) / 1000 if milliseconds.isdecimal() else 0
    return _exporter_class(signal)(timeout=timeout or _DEFAULT_TIMEOUT)


def _exporter_class(signal: Signal) -> Any:
    variable, protocol = _setting(signal, "PROTOCOL")
    if not (package := _PACKAGES.get(protocol.lower() or "http/protobuf")):
        raise InvalidInput(f"{variable} is {protocol!r}; it takes one of: {', '.join(_PACKAGES)}")
    module, name = _EXPORTERS[signal]
    try:
        return getattr(import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}"), name)
    except ModuleNotFoundError:
        raise InvalidInput(
            f"{variable} is {protocol!r}, which needs the `grpc` extra of esb-gateway. "
            "Install it, or set http/protobuf with the collector's HTTP port (usually 4318)"
        ) from None


def resource(instance: str) -> "Resource":
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    ours = {"service.name": "gateway", "service.version": version("esb-gateway")}
    defaults = Resource.create({**ours, "service.instance.id": instance})
    return defaults.merge(OTELResourceDetector().detect())


def shut_down(shutdown: Callable[[], object]) -> None:
    """The SDK retries a last export for many seconds; a collector that is away must not hold up a stop."""
    thread = threading.Thread(target=shutdown, daemon=True)
    thread.start()
    thread.join(_LAST_EXPORT_SECONDS)
