"""`gateway test`."""

import json

import pytest
from typer.testing import CliRunner

from gateway.cli import app
from gateway.util.errors import InvalidInput

HTTP = {"url": "${ERP_URL}/orders", "idempotent": True}


@pytest.fixture
def run(offline_project):
    def run_cases(route, *cases, options=("--json",), name="orders"):
        offline_project.route("orders", route)
        named = [{"name": f"case {n}", "message": {"body": {"a": 1}}, **case} for n, case in enumerate(cases)]
        offline_project.write("tests/orders.yaml", json.dumps({"route": name, "cases": named}, indent=1))
        arguments = ["test", "--project", str(offline_project.path), *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run_cases


def differing(result):
    return [[each["key"] for each in case["differences"]] for case in json.loads(result.stdout)["cases"]]


def test_a_failure_shows_a_diff_and_exits_1(run):
    cases = [
        {"expect": {}},
        {"expect": {"request": {"body": {"a": 2}}}},
        {"expect": {}, "responses": {"status": 422}},
    ]
    result = run({"to": {"http": HTTP}}, *cases, options=())
    lines = [line.strip() for line in result.stdout.splitlines()]
    assert (result.exit_code, lines[0], lines[-1]) == (1, "ok    orders: case 0", "1 passed, 2 failed")
    assert lines[1].startswith("FAIL  orders: case 1 (tests/orders.yaml:")
    assert {'-  "a": 2', '+  "a": 1', '-"delivered"', '+"parked"'} <= set(lines)
    assert "422" in result.stdout
    assert run({"to": {"http": HTTP}}, *cases, options=("orders", "-k", "CASE 0")).exit_code == 0


def test_each_expectation_can_fail(run):
    wrong = {
        "outcome": "filtered",
        "category": "auth",
        "stage": "decode",
        "code": "500",
        "reason": "permanent",
        "attempts": 3,
        "destination": "CRM",
        "degraded": True,
        "fields": ["body.a"],
        "retries": ["10s"],
        "ids": {"business": "7"},
    }
    request = {"method": "PUT", "url": "/x", "headers": {"Idempotency-Key": None}, "body": {"a": True}}
    request |= {"body_contains": "b"}
    expect = wrong | {"request": request, "reply": {}, "requests": []}
    result = run({"to": {"http": HTTP}}, {"responses": {"status": 503}, "expect": expect})
    assert differing(result) == [
        [*wrong, *(f"request.{key}" for key in request), "reply", "number of requests"]
    ]


def test_time_passes_between_retries_and_each_case_has_its_variables(run):
    result = run(
        {"to": {"http": HTTP}, "expires_after": "30s"},
        {"responses": {"error": "refused"}, "expect": {"category": "expired", "retries": ["10s", "30s"]}},
        {"message": {"body": {}, "properties": {"timestamp": 1_000_000_000}}, "expect": {}},
        {"env": {"ERP_URL": "https://a.invalid"}, "expect": {"request": {"url": "https://a.invalid/orders"}}},
    )
    assert (differing(result), result.exit_code) == ([[], [], []], 0)


def test_an_unknown_outcome_is_settled_by_the_verify_lookup(run):
    target = HTTP | {"idempotent": False, "verify": {"url": "${ERP_URL}/orders/{{ body.a }}", "after": "1m"}}
    silent = {"responses": [{"error": "timeout"}, {}]}
    result = run(
        {"to": {"http": target}},
        silent | {"verify": {"status": 200}, "expect": {"requests": [{}], "attempts": 1, "retries": []}},
        silent | {"verify": {"status": 404}, "expect": {"requests": [{}, {}], "retries": ["1m"]}},
        silent
        | {"verify": {"status": 500}, "expect": {"category": "unknown_outcome", "code": "verify_failed"}},
        {
            "responses": [{"error": "timeout"}],
            "verify": {"status": 404},
            "expect": {
                "code": "verified_absent",
                "reason": "exhausted",
                "attempts": 4,
                "retries": ["1m"] * 3,
            },
        },
    )
    assert (differing(result), result.exit_code) == ([[], [], [], []], 0)


def test_forms_files_sql_lookups_and_python_targets(run, offline_project):
    offline_project.write("tests/a.json", b'\xef\xbb\xbf{"a": 1}')
    offline_project.write("tests/fixture.yaml", "other: data")
    offline_project.write("hooks.py", "def deliver(message): print('noise')")
    lookup = {"url": "${DB}", "sql": "select n from t where a = :a", "params": {"a": "{{ body.a }}"}}
    steps = [{"enrich": {"into": "row", "postgres": lookup}}, {"transform": {"n": "{{ row.n }}"}}]
    case = {"message": {"file": "tests/a.json"}, "lookups": {"row": {"rows": [{"n": 5}]}}}
    case["expect"] = {"request": {"body": {"n": 5}}, "lookups": {"row": {"params": {"a": 1}}}}
    for to in (
        {"http": HTTP | {"format": "form"}},
        {"python": {"call": "hooks:deliver", "idempotent": True}},
    ):
        assert differing(run({"steps": steps, "to": to}, case)) == [[]]
    forgot = run({"steps": steps, "to": {"http": HTTP}}, {"expect": {"outcome": "parked"}}, options=())
    assert (forgot.exit_code, "add `lookups.row`" in forgot.stdout) == (1, True)


@pytest.mark.parametrize(
    ("case", "keys", "says"),
    [
        ({"expect": {"categry": "auth"}}, {}, "did you mean `category`"),
        ({"expect": {}}, {"name": "ordres"}, "did you mean `orders`"),
        ({"expect": {}, "lookups": {"x": {}}}, {}, "no `enrich` into `x`"),
        ({"expect": {}, "message": {"file": "absent"}}, {}, "absent cannot be read"),
        ({"expect": {}, "message": {"properties": {"priority": 999}}}, {}, "AMQP cannot carry"),
        ({"expect": {}}, {"options": ("-k", "nothing")}, "no case matches"),
    ],
)
def test_a_case_that_cannot_run_is_invalid_input(run, case, keys, says):
    with pytest.raises(InvalidInput, match=says):
        run({"to": {"http": HTTP}}, case, **keys)
