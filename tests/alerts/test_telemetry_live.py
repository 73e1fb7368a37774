"""Logs, metrics, traces and alerts of a real worker, with its OTLP exports decoded."""

import json
import re
from pathlib import Path

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support import Reply, wait_until

SECRET = "Zx9MARKED"
TRACE, PRODUCER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
MONITORING = Path(__file__).parents[2] / "compose" / "monitoring"


def spans(collector):
    exports = [
        ExportTraceServiceRequest.FromString(c.body) for c in collector.calls if c.path == "/v1/traces"
    ]
    found = [s for e in exports for r in e.resource_spans for scope in r.scope_spans for s in scope.spans]
    return sorted(found, key=lambda span: span.start_time_unix_nano)


def last_metrics(collector):
    body = [call.body for call in collector.calls if call.path == "/v1/metrics"][-1]
    (resource,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
    return {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def test_one_trace_explains_a_failure_and_no_secret_shows(project, rabbit, target, make_target):
    collector, channel = make_target(), make_target()
    project.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "GATEWAY_LOG_SUCCESSES": "true"}
    project.env |= {"GATEWAY_LOG_LEVEL": "debug", "OTEL_BSP_SCHEDULE_DELAY": "100"}
    project.env["OTEL_PROPAGATORS"] = "tracecontext,baggage"
    channels = [
        {"name": "team", "webhook": f"{channel.url}/{SECRET}"},
        {"name": "broken", "apprise": f"{target.url.replace('http://', f'json://u:{SECRET}@')}/{SECRET}"},
    ]
    project.settings({"alerts": {"group_wait": "0s", "channels": channels}})
    url = target.url.replace("//", f"//user:{SECRET}@") + "/{{ body.card }}?key=" + SECRET
    schema = project.schema("order", {"properties": {"qty": {"type": "integer"}}})
    project.write("hooks.py", "def check(message):\n    int(message.body.get('n', 1))\n")
    route = {
        "source": "Shop",
        "destination": "ERP",
        "operation": "create-order",
        "criticality": "critical",
        "steps": [{"validate": schema}, {"python": "hooks:check"}],
        "to": {"http": {"url": url, "idempotent": True, "headers": {"X-Key": "{{ headers.key }}"}}},
        "retry": {"initial_delay": "100ms", "max_attempts": 2},
    }
    project.route("orders", route)
    target.answer(Reply(503, {"why": SECRET}, headers={"X-Why": SECRET}))
    gateway = project.run()

    headers = {"key": SECRET, "traceparent": f"00-{TRACE}-{PRODUCER}-01"}
    headers |= {"tracestate": "shop=1", "baggage": "tenant=a"}
    rabbit.publish("orders", {"card": SECRET}, message_id="m1", correlation_id="c1", headers=headers)
    for bad in ({"qty": SECRET}, {"n": SECRET}, "{" + SECRET):
        rabbit.publish("orders", bad, headers={"key": SECRET})
    wait_until(lambda: gateway.metric("gateway_parked", route="orders") == 4)
    channel.wait_for(2)  # the destination's fault, and the messages' own
    gateway.wait_for_log("alert not sent")
    (parked,) = project.json("parked", "list", "--message-id", "m1")
    assert parked["trace_id"] == TRACE
    target.answer(200)
    project.cli("replay", parked["id"])
    wait_until(lambda: gateway.metric("gateway_replayed_total", route="orders") == 1)
    scraped = gateway.get("/metrics").text
    shown = project.cli("incidents", "--json").stdout + project.cli("status").stdout
    assert gateway.stop() == 0

    ours = [span for span in spans(collector) if span.trace_id.hex() == TRACE]
    tries = [span for span in ours if span.kind == Span.SPAN_KIND_CONSUMER]
    calls = [span for span in ours if span.kind == Span.SPAN_KIND_CLIENT]
    assert [span.name for span in ours] == ["process orders", "POST"] * 2 + ["park", "process orders", "POST"]
    assert [span.parent_span_id.hex() for span in tries] == [PRODUCER, *(t.span_id.hex() for t in tries[:2])]
    assert [span.parent_span_id for span in calls] == [span.span_id for span in tries]
    sent = [call.headers["traceparent"] for call in target.calls if "X-Key" in call.headers]
    first = next(call.headers for call in target.calls if "X-Key" in call.headers)
    assert (first["tracestate"], first["baggage"], calls[0].trace_state) == ("shop=1", "tenant=a", "shop=1")
    assert sent == [f"00-{TRACE}-{span.span_id.hex()}-01" for span in calls]
    assert (
        attributes(tries[0]).items() >= {"messaging.system": "rabbitmq", "messaging.message.id": "m1"}.items()
    )
    assert (
        attributes(calls[0]).items()
        >= {"http.response.status_code": 503, "error.type": "unavailable"}.items()
    )
    assert attributes(calls[2])["http.response.status_code"] == 200

    logged = [e for e in gateway.events if e["event"] == "operation" and e["message_id"] == "m1"]
    assert [(e["outcome"], e["attempt"], e["replay"], e.get("code")) for e in logged] == [
        ("failed", 1, False, "503"),
        ("failed", 2, False, "503"),
        ("delivered", 3, True, None),
    ]
    expected = {"source": "Shop", "destination": "ERP", "correlation_id": "c1", "trace_id": TRACE}
    assert all(event.items() >= expected.items() for event in logged)

    metrics = last_metrics(collector)
    assert metrics["gateway.received"].sum.data_points[0].as_int == 4
    assert metrics["gateway.processing"].histogram.data_points[0].count == 6
    dashboard = (MONITORING / "grafana/gateway.json").read_text() + (MONITORING / "rules.yml").read_text()
    missing = {name for name in re.findall(r"gateway_\w+", dashboard) if f"\n{name}" not in scraped}
    assert missing <= {"gateway_recovery_seconds"}  # there once an outage has ended

    exported = b"".join(call.body for call in [*collector.calls, *channel.calls]).decode("latin-1")
    for place, text in {
        "logs": gateway.logs,
        "metrics": scraped,
        "exports": exported,
        "commands": shown,
    }.items():
        assert SECRET not in text, place
    assert all(json.loads(line) for line in gateway.logs.splitlines())
