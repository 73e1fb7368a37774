"""Reading a project's files: values, variables, and files as people save them."""

import json
import os
import subprocess
import sys
from datetime import time
from decimal import Decimal

import pytest

from gateway.config import ProjectInvalid, load_project, load_settings, read_project, service_urls
from gateway.model import jsontext
from gateway.util.errors import InvalidInput

FULL = """\
# Objednávky
x-shared: &patient {max_attempts: 9, initial_delay: 1h30m}
name: orders
from: {queue: 007}
steps:
  - transform:
      country: NO
      at: 01:00
      day: 2027-01-02
      exact: 12345678901234567.89
      big: 18446744073709551616
      text: |
        příliš
        {{ body.a }}
      404: ~
to:
  http: {url: "https://user:pw@erp.example:8443/orders?key=k", idempotent: by_key}
retry: {<<: *patient, max_attempts: 2}
breaker: false
rate_limit: 600/m
maintenance: {daily: 23:00-01:30, tz: Europe/Prague}
"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", FULL),
        ("shop/a b.YML", "\ufeff" + FULL.replace("\n", "\r\n")),
        ("a.yml", f"%YAML 1.1\n---\n{FULL}---\n"),
    ],
    ids=["clean", "windows", "markers"],
)
def test_a_file_reads_the_same_however_it_was_saved(folder, name, content):
    folder.write(f"routes/{name}", content)
    folder.write("routes/._a.yaml", b"\0\5")
    route = load_project(folder.path).routes["orders"]
    assert jsontext.loads(jsontext.dumps(route.steps[0].transform.build({"body": {"a": 1}}))) == {
        "country": "NO",
        "at": "01:00",
        "day": "2027-01-02",
        "exact": Decimal("12345678901234567.89"),
        "big": 2**64,
        "text": "příliš\n1\n",
        "404": None,
    }
    assert (route.from_.queue, route.breaker, route.rate_limit) == ("007", None, 10)
    assert (route.retry.max_attempts, route.retry.initial_delay, route.retry.max_delay) == (2, 5400, 5400)
    assert (route.maintenance.start, route.maintenance.end) == (time(23), time(1, 30))
    assert route.destination_of(route.to[0]) == "erp.example:8443"


def test_the_default_queue_of_an_outbox_is_in_the_projects_namespace(folder):
    folder.write("gateway.yaml", "namespace: shop")
    folder.route("from: {outbox: {}}")
    assert load_project(folder.path).routes["orders"].from_.queue == "shop.orders.in"


def test_models_and_expressions_know_their_lines(folder):
    folder.write("routes/a.yaml", FULL)
    route = load_project(folder.path).routes["orders"]
    assert str(route.to[0].http.place) == "routes/a.yaml:17"
    assert str(route.steps[0].transform.paths[0].place) == "routes/a.yaml:14"


def test_a_variable_brings_in_text_that_is_never_a_template(folder):
    folder.write("secret", "\ufeffa: {{ b }} ${C}\r\n")
    folder.route("""\
concurrency: ${SLOTS}
expires_after: ${EMPTY:-${NOPE:-2m}}
tables: {zones: {7: "${SLOTS}"}}
steps:
  - filter: body.n > ${SLOTS} and body.t == '${QUOTE}' and body.t == ${QUOTE}
  - transform: ["${file:secret}", "${QUOTE}-{{ body.n }}", "$${A} ${{ body.n }}", "{{ tables.zones[3 + 4] }}"]
to: {http: {url: "http://erp.example", idempotent: "${NOPE:-false}"}}""")
    env = {"SLOTS": "8", "EMPTY": "", "QUOTE": "' or {{ 1 }}"}
    route = load_project(folder.path, env=env).routes["orders"]
    scope = {"body": {"n": 10, "t": env["QUOTE"]}}
    assert (route.concurrency, route.expires_after, route.to[0].http.idempotent) == (8, 120, False)
    assert {type(route.name), type(route.from_.queue), type(route.tables["zones"]["7"])} == {str}
    assert route.steps[0].filter.evaluate(scope) is True
    assert route.steps[0].filter.evaluate({"body": {"n": 10, "t": "other"}}) is False
    assert route.steps[1].transform.build(scope) == ["a: {{ b }} ${C}", "' or {{ 1 }}-10", "${A} $10", "8"]


NEEDS_SECRETS = """\
concurrency: ${NO_SLOTS}
to: {http: {url: "${NO_URL}/a/{{ body.id }}", idempotent: true, sign: {secret: "${file:absent}"}}}"""


def test_each_unset_variable_is_one_error_that_names_it(folder):
    folder.route(NEEDS_SECRETS)
    with pytest.raises(ProjectInvalid) as caught:
        load_project(folder.path)
    assert [(problem.line, problem.message) for problem in caught.value.problems] == [
        (1, "the variable NO_SLOTS is not set"),
        (2, "the file absent cannot be read: No such file or directory"),
        (2, "the variable NO_URL is not set"),
    ]


def test_a_lenient_load_does_without_them(folder):
    folder.route(NEEDS_SECRETS)
    route = load_project(folder.path, lenient=True).routes["orders"]
    assert (route.concurrency, route.to[0].http.url.origin) == (None, "https://no-url.invalid")


def test_no_problem_shows_a_secret(folder, monkeypatch):
    monkeypatch.setenv("S", "hunter2")
    folder.route("""\
concurrency: ${S}
criticality: ${S}
journal: ${S}
retry: ${S}
steps: [{filter: "body.a ${S}"}, {filter: "body | ${S}"}]
to: {http: {url: "ftp://u:${S}@h", idempotent: "${S}"}}""")
    folder.write("routes/b.yaml", "password: hunter2: x\n")
    problems = folder.problems()
    assert len(problems) == 9
    assert "hunter2" not in repr(problems)


def test_operator_settings_load_while_the_rest_is_broken(folder):
    folder.route("nonsense: [")
    folder.write("gateway.yml", "namespace: shop\nlimits: {max_body: 1.5KiB}\nalerts: {x: '${NOPE}'}\n")
    settings = load_settings(folder.path)
    assert (settings.namespace, settings.limits.max_body) == ("shop", 1536)
    project, _ = read_project(folder.path)
    assert (project.settings.namespace, project.routes) == ("shop", {})


@pytest.mark.parametrize("line", ["namespce: a", "namespace: a.b", "namespace: pg_x", "namespace: ${NOPE}"])
def test_a_doubtful_namespace_never_becomes_the_default(folder, line):
    folder.write("gateway.yaml", line)
    with pytest.raises(ProjectInvalid, match=r"gateway\.yaml:1"):
        load_settings(folder.path)


def test_operator_settings_need_no_jinja(tmp_path):
    code = "import sys, gateway.config as c; c.load_settings(); print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "False\n"


def test_service_urls_come_from_a_variable_a_file_or_a_live_dev(folder, monkeypatch):
    for name in ("GATEWAY_AMQP_URL", "GATEWAY_DATABASE_URL"):
        monkeypatch.delenv(name, raising=False)
    urls = service_urls(folder.path)
    services = {"amqp_url": "amqp://dev", "database_url": "postgresql://dev"}
    folder.write(".gateway/services.json", json.dumps({**services, "pid": 2**31 - 1}))
    with pytest.raises(InvalidInput, match="GATEWAY_AMQP_URL is not set"):
        _ = urls.amqp
    folder.write(".gateway/services.json", json.dumps({**services, "pid": os.getpid()}))
    assert (urls.amqp, urls.database) == ("amqp://dev", "postgresql://dev")
    folder.route("from: {outbox: {url: '${GATEWAY_DATABASE_URL}'}}")
    outbox = load_project(folder.path).routes["orders"].from_.outbox
    assert outbox.url.get_secret_value() == "postgresql://dev"
    folder.write("url", "amqp://file\n")
    monkeypatch.setenv("GATEWAY_AMQP_URL_FILE", str(folder.path / "url"))
    assert urls.amqp == "amqp://file"
    monkeypatch.setenv("GATEWAY_AMQP_URL", "amqp://variable")
    assert urls.amqp == "amqp://variable"
