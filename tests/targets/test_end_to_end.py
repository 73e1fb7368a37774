"""Each kind of target behind a running worker, with its retries through the broker."""

from tests.support import Reply, wait_until


def test_a_worker_delivers_to_each_kind_of_target(project, rabbit, target, make_target, sql, database_url):
    crm = make_target()
    crm.answer(503)
    target.answer(200, Reply(503, headers={"Retry-After": "0"}), Reply(201, {"receipt": "r"}))
    sql.script("create table sales (id int primary key, total numeric)")
    rabbit.declare("receipts")
    project.route(
        "lines",
        {
            "steps": [
                {"enrich": {"into": "customer", "http": {"url": crm.url}, "default": {"tier": "none"}}}
            ],
            "to": {
                "for_each": "body.lines",
                "http": {"url": target.url + "/{{ customer.tier }}", "idempotent": False},
                "reply": {"amqp": {"queue": "receipts"}},
            },
            "retry": {"initial_delay": "100ms"},
        },
    )
    write = {
        "url": database_url,
        "sql": "insert into sales values (:id, :total)",
        "params": {"id": "{{ body.id }}", "total": "{{ body.total }}"},
        "idempotent": False,
        "expect_rows": 1,
    }
    project.route("sales", {"to": {"postgres": write}})
    gateway = project.run()

    rabbit.publish("lines", {"lines": ["a", "b", "c"]}, message_id="m1")
    rabbit.publish_many("sales", [{"id": 19.99 if n == 50 else n, "total": 0.1} for n in range(200)])

    replies = rabbit.drain("receipts", 3)
    assert [reply.properties.message_id for reply in replies] == [f"m1:{n}:reply" for n in range(3)]
    assert [call.json for call in target.calls] == ["a", "b", "b", "c"]
    assert {(call.path, call.headers["X-Gateway-Degraded"]) for call in target.calls} == {("/none", "true")}
    wait_until(lambda: sql.value("select sum(total)::text from sales") == "19.9")
    (parked,) = wait_until(lambda: project.json("parked", "list"))
    assert (parked["route"], parked["category"], parked["stage"]) == ("sales", "rejected", "deliver")
    assert gateway.stop() == 0
    assert "19.99" not in " ".join(str(event.get("error")) for event in gateway.events)
