"""`gateway check`: each mistake is reported once, at its line, with its fix."""

import json

import pytest
from typer.testing import CliRunner

from gateway.cli import app
from gateway.config import read_project

HTTP = "to:\n  http:\n    url: https://erp.example/a\n"
POST = HTTP + "    idempotent: true\n"
OAUTH = "token_url: 'https://idp.example', client_id: a, client_secret: b"
LOOKUP = "steps:\n  - enrich: {into: c, http: {url: 'http://c.example'}, "
BOMB = "x-0: &a0 [a, a]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))

MISTAKES = [
    ("retry:\n  max_atempts: 3", 2, "did you mean `max_attempts`?"),
    ("retry:\n  delay: 3s", 2, "did you mean `initial_delay` or `max_delay`?"),
    ("from: {qeue: a}", 1, "did you mean `queue`?"),
    ("max_attempts: 3", 1, "it belongs under `retry`"),
    (HTTP + "    idempotent: true\n    retry: {}", 5, "at the top level"),
    ("retry: {max_attempts:3}", 1, "space after the colon"),
    ("steps:\n  - fliter: a", 2, "did you mean `filter`?"),
    ("steps:\n  - filter: body.a\n    transform: {}", 3, "cannot go together"),
    ("steps: {filter: body.a}", 1, "must be a list"),
    ("retry:", 1, "has no value"),
    ("retry: 3", 1, "must be keys with values"),
    ("retry: {initial_delay: 10}", 1, "needs its unit"),
    ("retry: {jitter: 2}", 1, "at most 1"),
    ("concurrency: many", 1, "a whole number"),
    ("concurrency: true", 1, "must be a number"),
    ("rate_limit: 100", 1, "`100/s`"),
    ("criticality: critcal", 1, "did you mean `critical`?"),
    ("maintenance: {daily: 01:00-02:00, tz: Prague}", 1, "not a time zone"),
    ("sensitive: [customer.email]", 1, "`body.customer.email`"),
    ("name: a b", 1, "queue's name"),
    ("dedupe: {window: 1d}", 1, "has no `key`"),
    (HTTP, 2, "idempotent: by_key"),
    (HTTP + "    idempotent: yes", 4, "true, false, by_key"),
    ("to: {http: {url: '{{ body.url }}', method: PUT}}", 1, "may not choose the host"),
    ("owner: a\nowner: b", 2, "duplicate key `owner`, first given on line 1"),
    ("retry:\n\tjitter: 0", 2, "a tab"),
    ("steps:\n  - transform:\n      a: {{ body.a }}", 3, "unquoted `{{ }}`"),
    ("steps:\n  - transform:\n      a: {{ body.a }}-x", 3, "unquoted `{{ }}`"),
    ("owner: a\nfrom: {queue: ${Q}}", 2, "unquoted `${...}`"),
    ('owner: a\nsource: "b', 2, "never closed"),
    ("owner:\u00a0a", 1, "non-breaking space"),
    ("```yaml", 1, "code fence"),
    ("owner: ${A", 1, "never closed"),
    ("owner: !env A", 1, "tags"),
    ("owner: *a", 1, "names no anchor"),
    ("x-a: &a [*a]", 1, "unfolds too far"),
    pytest.param(BOMB, 1, "unfolds too far", id="bomb"),
    ("steps:\n  - filter: bdy.a", 2, "did you mean `body`?"),
    ("steps:\n  - filter: body.a == paid", 2, "`'paid'` for text"),
    ("steps:\n  - filter: response.status", 2, "exists in `classify`"),
    (
        "steps:\n  - filter: c.a\n  - enrich: {into: c, http: {url: 'http://c.example'}}",
        2,
        "must come earlier",
    ),
    ("steps:\n  - enrich: {into: tables, http: {url: 'http://c.example'}}", 2, "cannot be a new name"),
    ("from:\n  outbox:\n    url: mysql://db", 3, "is not a PostgreSQL URL"),
    (HTTP + "    idempotent: true\n    sign: {secret: '!'}", 5, "openssl rand"),
    ("ids: {message: properties.messageid}", 1, "did you mean `message_id`?"),
    ("steps:\n  - transform:\n      for_each: body.a\n      valu: 1", 4, "did you mean `value`?"),
    ("steps:\n  - validate: schemas/none.json", 2, "schemas/none.json"),
    ("steps:\n  - python: nohooks:run", 2, "nohooks"),
    ("from: {queue: gateway.orders.retry}", 1, "keeps for itself"),
    ("to: {amqp: {queue: orders}}", 1, "its own queue"),
    (
        "from: {queue: q, bind: {exchange: e, keys: a.#}}\nto: {amqp: {exchange: e, routing_key: a.b.c}}",
        2,
        "comes back",
    ),
    ("steps:\n  - transform: {a: 1}\n  - filter: body.b", 3, "not in the body that the `transform`"),
    ("to:\n  - amqp: {queue: a}\n  - amqp: {queue: b}", 3, "never reached"),
    (POST + "    auth: {bearer: '{{ headers.token }}'}", 5, "`bearer` is not a template"),
    (POST + "    auth: {basic: {username: '{{ body.user }}', password: a}}", 5, "not a template"),
    (POST + "    auth:\n      oauth2: {" + OAUTH + ", scope: [a, '{{ body.a }}']}", 6, "not a template"),
    (POST + "    auth:\n      oauth2: {" + OAUTH + ", params: {a: '{{ body.a }}'}}", 6, "not a template"),
    (POST + "    proxy: 'http://proxy.example/{{ body.a }}'", 5, "not a template"),
    ("from: {queue: q, bind: {exchange: e, keys: '{{ body.a }}'}}", 1, "not a template"),
    ("destination: '{{ body.system }}'", 1, "not a template"),
    ("to: {amqp: {queue: a, headers: {'{{ body.a }}': 1}}}", 1, "not a template"),
    (LOOKUP + "default: {a: ['{{ body.a }}']}}", 2, "not a template"),
    ("tables: {a: {b: '{{ body.b }}'}}", 1, "not templates"),
    (LOOKUP + "cache_size: 1MiB}", 2, "add `cache`"),
    ("from: {queue: q, format: bytes}\nids: {business: body.order_id}", 2, "the body is bytes"),
    ("from: {queue: q, format: text}\nsteps: [{filter: body.a is defined}]", 2, "the body is text"),
    ("steps:\n  - transform: <a/>\n  - filter: body.a", 3, "the body is text"),
    ("from: {queue: q, repeated: [line]}", 1, "reads no XML"),
    ("from: {queue: q, format: xml, repeated: ['cac:Line']}", 1, "without prefixes"),
    ("from: {http: {token: a}}\nids: {message: headers.tenant}", 2, "`from.http.headers`"),
    ("from: {http: {token: a, max_body: 9MiB}}", 1, "`limits.max_body`"),
    ("classify: [{status: 409, as: success}]", 1, "no `http` target"),
    (POST + "  classify: [{sqlstate: '23', as: success}]", 5, "no `postgres` target"),
    (POST + "classify:\n- {status: [404, 409], as: success}\n- {status: 409, as: transient}", 7, "before"),
    (POST + "classify: [{when: response.sqlstate, as: success}]", 5, "has no `sqlstate`"),
    (POST + "classify: [{when: response.fault.faultcode, as: success}]", 5, "has no `faultcode`"),
    (HTTP + "    idempotent: false\n    verify: {url: 'http://a.example/{{ response.body }}'}", 5, "`found`"),
    (POST + "classify: [{status: 409, as: success, code: a}]", 5, "has no `code`"),
    (POST + "classify: [{status: 409, as: unknown, error: '{{ respons.body }}'}]", 5, "`response`?"),
    (POST + "    success_when: response.data", 5, "has no `data`"),
    (HTTP + "    method: GET\n    format: xml", 5, "no body"),
    (POST.replace("https", "http") + "    tls: {}", 5, "https://"),
    (POST + "  reply: {amqp: {queue: a, format: xml}}", 5, "remove `format`"),
    ("to: {amqp: {queue: a, properties: {expiration: 10s}}}", 1, "milliseconds"),
    ("sensitive: [properties.userid]", 1, "did you mean `user_id`?"),
    ("sensitive: [body.card*]", 1, "one whole key"),
    ("sensitive: body.a, body.b", 1, "as a list"),
    ("sensitive: [response.body.a]", 1, "only an HTTP"),
    ("from: {queue: q, format: xml}\nsensitive: ['body.cac:Party']", 2, "without their prefixes"),
    (HTTP + "classify: [{status: 409, as: success}]\nsensitive: [response.a]", 2, "idempotent"),
]


@pytest.mark.parametrize(("text", "line", "words"), MISTAKES)
def test_a_mistake_is_one_problem(folder, text, line, words):
    folder.route(text)
    (problem,) = folder.problems()
    assert (problem.file, problem.line, problem.severity) == ("routes/orders.yaml", line, "error")
    assert words in str(problem)
    assert problem.fix


def test_a_file_in_another_encoding_is_named(folder):
    folder.write("routes/a.yaml", "name: a\nowner: Müller\n".encode("cp1252"))
    assert [(problem.line, problem.message) for problem in folder.problems()] == [
        (2, "the file is not UTF-8 text")
    ]


def test_every_problem_comes_in_one_run(folder):
    folder.route("""\
steps:
  - validate: schemas/none.json
  - transform:
      a: "{{ body.a | uper }}"
      b: "{{ body.b"
to: {http: {url: "${NO_URL}", timeout: 5}}
retyr: {}""")
    folder.route(file="second")
    folder.write("gateway.yaml", "limits: {max_body: big}\n")

    result = CliRunner().invoke(app, ["check", "--json", "--project", str(folder.path)])

    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (2, False)
    assert [(problem["file"], problem["line"]) for problem in report["problems"]] == [
        ("gateway.yaml", 1),
        *(("routes/orders.yaml", line) for line in (2, 4, 5, 6, 6, 6, 7)),
        ("routes/second.yaml", 2),  # the same name
        ("routes/second.yaml", 3),  # the same queue
    ]


def test_a_broken_filter_hides_no_later_problem(folder):
    folder.route("steps:\n  - filter: body.a ===\n  - python: nohooks:run\n  - transform: '{{ bdy }}'")
    assert [problem.line for problem in folder.problems()] == [2, 3, 4]


def test_warnings_fail_only_a_strict_check(folder):
    folder.route("criticality: critical")
    arguments = ["check", "--project", str(folder.path)]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0
    assert "no business id" in result.stdout
    assert "no protection against duplicates" in result.stdout
    assert result.stdout.endswith("ok: 1 route, 2 warnings\n")
    assert CliRunner().invoke(app, [*arguments, "--strict"]).exit_code == 2


def test_names_that_exist_are_not_reported(folder):
    folder.route("""\
from: {queue: gateway.orders, bind: [{exchange: e, keys: [a.*]}]}
steps: [{enrich: {into: c, http: {url: "http://c.example/{{ ids.message }}"}}}]
to:
  for_each: c.lines
  amqp: {exchange: e, routing_key: b.c, headers: {a: "{{ [item, parent, index, idempotency_key] }}"}}""")
    assert folder.problems() == []


def test_braces_and_keys_that_have_their_effect_are_not_reported(folder):
    folder.route("""\
description: fills {{ name }}
from: {queue: q, format: text, repeated: [error]}
tables: {mail: {hello: "Dear {{name}}"}}
sensitive: [body.card, properties.User_Id, response.iban]
steps: [{filter: "body[0] == '#' and body.startswith('#a')"}]
to:
  - when: body == 'a'
    http: {url: "${URL:-http://a.example}", method: PUT, tls: {}, auth: {bearer: "${TOKEN:-a{{b}}}"}}
  - postgres: {url: "postgresql://db.example/a", sql: "select '{{1}}'::int[]", idempotent: true}
classify:
  - {status: 409, when: response.body.r.error, as: permanent}
  - {status: 409, as: success}
  - {sqlstate: "23505", when: response.message, as: success}""")
    assert folder.problems() == []


@pytest.mark.parametrize(
    ("envelope", "headers", "warns"),
    [
        ('<s:Envelope xmlns:s="SOAP" a="{{ body["a"] }}"/>', {}, True),
        ({"s:Envelope": {"@xmlns:s": "SOAP"}}, {}, True),
        ('<s:Envelope xmlns:s="SOAP"/>', {"SoapAction": '""'}, False),
        ('<Envelope xmlns="http://www.w3.org/2003/05/soap-envelope" xmlns:s="SOAP"/>', {}, False),
    ],
)
def test_a_soap_1_1_call_is_asked_for_its_action(folder, envelope, headers, warns):
    steps = json.dumps([{"transform": envelope}]).replace("SOAP", "http://schemas.xmlsoap.org/soap/envelope/")
    folder.route(f"steps: {steps}\n{POST}    headers: {json.dumps(headers)}")
    assert [(each.severity, "SOAPAction" in each.fix) for each in folder.problems()] == [
        ("warning", True)
    ] * warns


ORDER = {
    "type": "object",
    "additionalProperties": False,
    "patternProperties": {"^x_": {}},
    "properties": {
        "order_id": {"type": "string"},
        "lines": {"type": "array", "items": {"$ref": "line.json"}},
        "customer": {"type": "object", "properties": {"email": {}}},
        "parent": {"$ref": "#"},
        "pay": {"oneOf": [{"type": "null"}, {"properties": {"card": {}}, "additionalProperties": False}]},
    },
}
LINE = {"allOf": [{"properties": {"sku": {}}}], "unevaluatedProperties": False}
VALIDATE = "steps:\n  - validate: schemas/order.json\n"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("  - filter: body.orderid", ("error", "did you mean `order_id`?")),
        ("  - filter: body.order_id.x", ("error", "`body.order_id` has no fields there")),
        ("  - filter: body.parent.parent.pay.cart", ("error", "did you mean `card`?")),
        ("  - filter: body.customer[0]", ("error", "`body.customer` is not a list there")),
        ("  - transform: {for_each: body.lines, value: '{{ item.skus }}'}", ("error", "did you mean `sku`?")),
        ("ids: {business: body.orderid}", ("error", "did you mean `order_id`?")),
        ("  - filter: body.customer.emial", ("warning", "did you mean `email`?")),
        ("sensitive: [body.customer.emial, body.lines.sku]", ("warning", "did you mean `email`?")),
        ("  - filter: body.customer.phone and body.x_a.b and body.pay.card and body.lines[0].sku", None),
        ("  - transform: {number: 1}\n  - filter: body.number", None),
    ],
)
def test_a_path_that_the_schema_cannot_have(folder, text, found):
    folder.write("schemas/order.json", json.dumps(ORDER))
    folder.write("schemas/line.json", json.dumps(LINE))
    folder.route(VALIDATE + text)
    assert [(problem.severity, problem.fix) for problem in folder.problems()] == ([found] if found else [])


def test_a_method_is_read_in_any_case_and_a_post_must_still_say_if_it_may_be_repeated(offline_project):
    offline_project.route("put", {"to": {"http": {"url": "http://erp.invalid", "method": "put"}}})
    offline_project.route("post", {"to": {"http": {"url": "http://erp.invalid", "method": "post"}}})
    project, [problem] = read_project(offline_project.path)
    assert project.routes["put"].to[0].http.method == "PUT"
    assert problem.message.endswith("a call with no answer may still have acted")


@pytest.mark.parametrize("option", ["timeout: soon", 'timeout: "${NO_TIMEOUT}"', "rate_limit: 5/s"])
def test_a_broken_option_of_a_call_hides_no_other_problem(folder, option):
    folder.route(f"""\
steps:
  - enrich: {{into: customer, http: {{url: "http://crm.example", {option}}}}}
  - python: nohooks:run
to:
  - when: bdy.a == customer.a
    http: {{url: "http://erp.example", idempotent: true, {option}}}
  - python: {{call: "nohooks:send", idempotent: true}}""")
    assert [problem.line for problem in folder.problems()] == [2, 3, 5, 6, 7]


@pytest.mark.parametrize(
    ("idempotent", "branch", "words"),
    [
        (False, {}, "as: unavailable"),
        (False, {"for_each": "body.lines"}, "add a `key`"),
        ("by_key", {}, "take the value from the message"),
    ],
)
def test_what_would_park_a_retry_is_warned_of(offline_project, idempotent, branch, words):
    to = {"http": {"url": "http://erp.invalid/", "idempotent": idempotent}, **branch}
    offline_project.route("orders", {"steps": [{"transform": {"lines": ["{{ now() }}"]}}], "to": to})
    assert words in offline_project.cli("check").stdout
