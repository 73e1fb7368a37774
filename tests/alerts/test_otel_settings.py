"""The standard OTEL_* variables, and OpenTelemetry's conventions, against collectors on loopback."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA
from structlog.testing import capture_logs

from gateway.config import load_project
from gateway.model.condition import WorkerCondition
from gateway.model.counts import RouteCounts, WorkerReport
from gateway.model.envelope import Envelope
from gateway.model.failures import Category, Failure, Stage
from gateway.model.outcome import failed
from gateway.telemetry import Telemetry, otlp
from gateway.telemetry.metrics import Metrics
from gateway.util.errors import InvalidInput
from tests.support import Reply, wait_until


@pytest.fixture
def otel(monkeypatch):
    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"OTEL_{name}", value)

    return set_variables


def reports(delivered, routes=("orders",)):
    counts = RouteCounts({"delivered": delivered, "tries": delivered, "took:0": delivered})
    return [WorkerReport("w", 0, WorkerCondition({}), dict.fromkeys(routes, counts))]


def by_name(export):
    return {metric.name: metric for metric in export.resource_metrics[0].scope_metrics[0].metrics}


def plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


@pytest.mark.parametrize(
    ("variables", "exported", "ignored"),
    [
        ({}, [], []),
        ({"EXPORTER_OTLP_ENDPOINT": " ", "TRACES_EXPORTER": ""}, [], []),
        ({"EXPORTER_OTLP_METRICS_ENDPOINT": "x"}, ["METRICS"], []),
        ({"TRACES_EXPORTER": "Console, OTLP"}, ["TRACES"], ["console"]),
        ({"TRACES_EXPORTER": "otlp/stdout", "PROPAGATORS": "b3,baggage"}, [], ["b3", "otlp/stdout"]),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "METRICS_EXPORTER": "prometheus"}, ["TRACES"], []),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "TRACES_EXPORTER": "none"}, ["METRICS"], []),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "SDK_DISABLED": "TRUE"}, [], []),
    ],
)
def test_which_signals_are_exported(otel, variables, exported, ignored):
    otel(**variables)
    with capture_logs() as logged:
        otlp.check_settings()
    assert [signal for signal in ("TRACES", "METRICS") if otlp.wanted(signal)] == exported
    assert [line["value"] for line in logged] == ignored


@pytest.mark.parametrize(("protocol", "problem"), [("http/json", "takes one of"), ("grpc", "`grpc` extra")])
def test_a_protocol_that_cannot_work_stops_the_start(otel, monkeypatch, protocol, problem):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc.trace_exporter", None)
    otel(TRACES_EXPORTER="otlp", EXPORTER_OTLP_TRACES_PROTOCOL=protocol)
    with pytest.raises(InvalidInput, match=f"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL.*{problem}"):
        Metrics(list)


def test_a_scrape_is_whole_with_the_sdk_disabled_and_many_routes(otel):
    otel(SDK_DISABLED="true")
    metrics = Metrics(lambda: reports(3, [f"r{n}" for n in range(150)]))
    text = metrics.render().decode()
    metrics.close()
    assert 'gateway_delivered_total{route="r149"} 3.0' in text
    assert text.count("\ngateway_errors_total{") == 150 * len(Category)


def test_a_scrape_does_not_wait_for_an_export_that_waits_for_the_loop(otel, target):
    otel(EXPORTER_OTLP_ENDPOINT=target.url, METRIC_EXPORT_INTERVAL="10")
    loop, asked, scraped, in_time = threading.current_thread(), threading.Event(), threading.Event(), []

    def read():
        if threading.current_thread() is not loop:
            asked.set()
            in_time.append(scraped.wait(10))
        return reports(1)

    metrics = Metrics(read)
    assert asked.wait(10)
    metrics.render()
    scraped.set()
    metrics.close()
    assert in_time[0]


def test_deltas_add_up_to_the_totals(otel, target):
    otel(EXPORTER_OTLP_METRICS_ENDPOINT=target.url + "/own", METRIC_EXPORT_INTERVAL="20")
    otel(EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="Delta", EXPORTER_OTLP_HEADERS="x-key=a%20b")
    totals = iter([2, 5])
    metrics = Metrics(lambda: reports(next(totals, 5)))
    calls = target.wait_for(3)[:3]
    metrics.close()

    assert (calls[0].path, calls[0].headers["x-key"]) == ("/own", "a b")
    exports = [by_name(metrics_service_pb2.ExportMetricsServiceRequest.FromString(c.body)) for c in calls]
    sums = [export["gateway.delivered"].sum for export in exports]
    histograms = [export["gateway.processing"].histogram for export in exports]
    assert [each.data_points[0].as_int for each in sums] == [2, 3, 0]
    assert [each.data_points[0].count for each in histograms] == [2, 3, 0]
    assert {each.aggregation_temporality for each in sums + histograms} == {AGGREGATION_TEMPORALITY_DELTA}
    assert sums[1].data_points[0].start_time_unix_nano == sums[0].data_points[0].time_unix_nano


def test_the_timeout_is_in_milliseconds(otel, target):
    otel(EXPORTER_OTLP_ENDPOINT=target.url, METRIC_EXPORT_INTERVAL="20", EXPORTER_OTLP_TIMEOUT="200")
    target.answer(Reply(hang=True), 200)
    metrics = Metrics(lambda: reports(1))
    wait_until(lambda: len(target.calls) > 1)
    metrics.close()


@pytest.fixture
def grpc_collector():
    traces, metrics = [], []
    server = grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(
        SimpleNamespace(
            Export=lambda got, _: traces.append(got) or trace_service_pb2.ExportTraceServiceResponse()
        ),
        server,
    )
    taken = metrics_service_pb2.ExportMetricsServiceResponse()
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(
        SimpleNamespace(Export=lambda got, _: metrics.append(got) or taken), server
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield SimpleNamespace(url=f"http://127.0.0.1:{port}", traces=traces, metrics=metrics)
    server.stop(0).wait()


async def test_grpc_gets_the_last_metrics_and_spans_at_a_stop(otel, grpc_collector, offline_project):
    otel(EXPORTER_OTLP_ENDPOINT=grpc_collector.url, EXPORTER_OTLP_PROTOCOL="gRPC")
    otel(RESOURCE_ATTRIBUTES="service.name=a,team=b", SERVICE_NAME="erp")
    write = {
        "url": "postgresql://me:pa55@dwh:6432/sales",
        "sql": "insert into t values (1)",
        "idempotent": True,
    }
    publish = {"exchange": "billing", "routing_key": "paid"}
    branches = [
        {"when": "body.x", "destination": "A", "postgres": write},
        {"destination": "B", "amqp": publish},
    ]
    offline_project.route("orders", {"to": branches})
    telemetry = Telemetry("w")
    observer = telemetry.observer(load_project(offline_project.path).routes["orders"])

    async def refuse():
        return failed(Failure(Category.REJECTED, Stage.DELIVER, "23505", "no"))

    for branch in range(2):
        await observer.spans.call(Envelope("orders", 1.0), branch, refuse)
    telemetry.close()
    Metrics(lambda: reports(4)).close()

    assert (
        by_name(wait_until(lambda: grpc_collector.metrics)[0])["gateway.delivered"].sum.data_points[0].as_int
        == 4
    )
    (exported,) = wait_until(lambda: grpc_collector.traces)[0].resource_spans
    assert plain(exported.resource.attributes).items() >= {"service.name": "erp", "team": "b"}.items()
    statement, send = exported.scope_spans[0].spans
    assert (statement.name, send.name) == ("INSERT sales", "send billing:paid")
    described = {"server.address": "dwh", "server.port": 6432, "db.response.status_code": "23505"}
    assert plain(statement.attributes).items() >= described.items()
    assert plain(send.attributes)["messaging.rabbitmq.destination.routing_key"] == "paid"
    assert "pa55" not in str(exported)
