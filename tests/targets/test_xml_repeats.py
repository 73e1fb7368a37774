"""An XML element that repeats unexpectedly, on its way to each kind of target."""

import asyncio

import pytest

FROM_XML = {"from": {"queue": "orders", "format": "xml"}}
FIX = "add `repeated: [order.line]`"


def order(number, lines):
    return f"<order><id>{number}</id>{'<line>secret</line>' * lines}</order>"


@pytest.mark.parametrize("value", ["{{ body }}", "{{ body.order.line }}"])
async def test_it_fails_no_other_message_of_its_transaction(route, sql, database_url, value):
    sql.script("create table sales (id int, document jsonb)")
    params = {"id": "{{ body.order.id }}", "document": value}
    insert = "insert into sales values (:id, :document)"
    to = {"postgres": {"url": database_url, "sql": insert, "params": params, "idempotent": False}}
    orders = route(to, **FROM_XML)

    first, second, third = await asyncio.gather(*(orders.send(order(n, n % 2 + 1)) for n in (0, 1, 2)))

    assert (first.failure, third.failure) == (None, None)
    assert FIX in second.failure.error
    assert [row["id"] for row in sql("select id from sales order by id")] == [0, 2]


async def test_it_fails_no_other_lookup(route, database_url):
    lookup = {
        "url": database_url,
        "sql": "select :line::text as line",
        "params": {"line": "{{ body.order.line }}"},
    }
    orders = route(
        {"amqp": {"queue": "out"}}, steps=[{"enrich": {"into": "row", "postgres": lookup}}], **FROM_XML
    )
    await orders.request(order(0, 1))
    assert FIX in (await orders.send(order(1, 2))).failure.error


@pytest.mark.parametrize(
    "to",
    [
        {"amqp": {"queue": "out", "headers": {"line": "{{ body.order.line }}"}}},
        {"amqp": {"queue": "out", "headers": {"all": "{{ body }}"}}},
        {"amqp": {"queue": "out", "properties": {"type": "{{ body.order.line }}"}}},
        {"http": {"url": "http://erp.invalid/{{ body.order.line }}", "idempotent": True}},
        {"http": {"url": "http://erp.invalid", "format": "form", "idempotent": True}},
        {
            "postgres": {
                "url": "postgresql://db.invalid/x",
                "sql": "select :a",
                "params": {"a": "{{ body }}"},
                "idempotent": True,
            }
        },
        {
            "steps": [{"transform": {"rows": "{{ body.order.line }}"}}],
            "for_each": "body.rows",
            "amqp": {"queue": "out"},
        },
    ],
)
async def test_it_is_refused_with_its_fix_before_any_call(route, to):
    orders = route(to, **FROM_XML)
    failure = (await orders.pipeline.plan(orders.message(order(1, 2)))).failure
    assert FIX in failure.error
    assert "secret" not in repr(failure)


async def test_a_dry_run_and_a_test_case_can_show_what_a_function_gets(route, offline_project):
    offline_project.write("hooks.py", "def send(message): pass")
    orders = route({"python": {"call": "hooks:send", "idempotent": True}}, **FROM_XML)
    request = (await orders.request(order(1, 2))).preview()
    assert request["body"] == {"order": {"id": "1", "line": ["secret", "secret"]}}
