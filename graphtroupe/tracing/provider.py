"""Where spans go: to the host's tracer provider, else where the `OTEL_` variables say, else nowhere."""

import functools
import logging
import os
import sys
import threading
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from graphtroupe.common.forking import after_fork
from graphtroupe.settings import Settings, export_foreign

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

logger = logging.getLogger("graphtroupe")

_SCOPE = "graphtroupe"
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_lock = threading.Lock()


@after_fork
def _reset() -> None:
    global _lock
    _lock = threading.Lock()


def find_tracer(settings: Settings) -> "Tracer | None":
    """None if nobody would get the spans. OpenTelemetry is then not even imported."""
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry import trace

        provider = trace.get_tracer_provider()
        if not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return provider.get_tracer(_SCOPE)
    exporters = _variable(settings, "OTEL_TRACES_EXPORTER")
    if not exporters and any(_variable(settings, name) for name in _ENDPOINTS):
        exporters = "otlp"
    if exporters in ("", "none") or _variable(settings, "OTEL_SDK_DISABLED") == "true":
        return None
    with _lock:
        export_foreign(settings)  # The SDK reads the environment alone, and not `.env`.
        variables = tuple(item for item in os.environ.items() if item[0].startswith("OTEL_"))
        protocol = _variable(settings, "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        return _own_tracer(
            exporters, protocol or _variable(settings, "OTEL_EXPORTER_OTLP_PROTOCOL"), variables
        )


def captures_content(settings: Settings) -> bool:
    wanted = _variable(settings, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return wanted in ("true", "span_only", "span_and_event")


def _variable(settings: Settings, name: str) -> str:
    return (os.environ.get(name) or settings.foreign.get(name) or "").strip().lower()


@functools.cache
def _own_tracer(exporters: str, protocol: str, _variables: object) -> "Tracer | None":
    """Its provider is not made the global one, which can be set only once and is the host's to set."""
    try:
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider()
        for name in map(str.strip, exporters.split(",")):
            if name == "otlp":
                name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
            found = entry_points(group="opentelemetry_traces_exporter", name=name)
            if not found:
                raise ImportError(f'there is no exporter "{name}"')
            provider.add_span_processor(BatchSpanProcessor(found[name].load()()))
    except ImportError as error:
        package = "opentelemetry-exporter-otlp-proto-grpc" if protocol == "grpc" else ""
        logger.warning(
            "The OTEL_ variables ask for traces, but none are sent: %s. Run `%s`, or set "
            "OTEL_TRACES_EXPORTER=none.",
            error,
            f'pip install "graphtroupe[otel]" {package}'.strip(),
        )
        return None
    except Exception as error:  # A mistake in tracing must not cost a turn.
        logger.warning("The OTEL_ variables ask for traces, but none are sent: %s", error)
        return None
    return provider.get_tracer(_SCOPE)
