"""kill -9 of either version, with the other after it or beside it."""

from collections import Counter
from itertools import count, groupby

from tests.support import Reply, wait_until

QUICK = {"retry": {"initial_delay": "100ms", "multiplier": 1, "max_attempts": 100}, "breaker": False}
LINES = 3
ONCE = {
    "plain": {},
    "nameless": {},
    "deduped": {"dedupe": {"key": "body.id"}},
    "split": {"for_each": "body.lines"},
    "split-deduped": {"for_each": "body.lines", "dedupe": {"key": "body.id"}},
}


def write_route(project, target, name, idempotent=False, timeout="2s", for_each=None, **keys):
    http = {
        "url": target.url,
        "idempotent": idempotent,
        "timeout": timeout,
        "headers": {"X-By": "v-${VERSION}"},
    }
    to = {"http": http, **({"for_each": for_each} if for_each else {})}
    project.route(name, {"to": to, "ids": {"business": "body.id"}, **QUICK, **keys})


def publish(rabbit, route, n):
    """Gives its id, and the calls that it asks for."""
    id = f"{route}/{n}"
    body = {"id": id, "key": n % 3, "lines": [{"id": f"{id}/{line}"} for line in range(LINES)]}
    rabbit.publish(route, body, message_id=None if route == "nameless" else id)
    return id, {line["id"] for line in body["lines"]} if route.startswith("split") else {id}


def accepted(target):
    return [call.json["id"] for call in target.calls if call.reply and call.reply.status == 200]


def parked(sql):
    return {row["business_id"] for row in sql("SELECT business_id FROM gateway.parked")}


def test_calls_in_flight_when_the_first_release_is_killed_are_not_repeated(
    project, rabbit, sql, target, old, new
):
    for name, keys in ONCE.items():
        write_route(project, target, name, timeout="4s", **keys)
    # Of a split message the first line is done, and the second in flight.
    target.answer(lambda call: Reply(hang=call.json["id"].split("/")[2:] != ["0"]))
    worker = project.run(env=old)
    sent = dict(publish(rabbit, route, n) for route in ONCE for n in range(2))
    before = target.wait_for(len(sent) + 4)
    worker.kill()

    target.answer(200)
    project.run(env=new)
    wait_until(lambda: parked(sql) == set(sent) or len(target.calls) > len(before))
    assert target.calls == before
    assert {row["category"] for row in project.json("parked", "list", env=new)} == {"unknown_outcome"}

    fresh = {call for route in ONCE for call in publish(rabbit, route, 2)[1]}
    wait_until(lambda: fresh <= set(accepted(target)))
    assert len(target.calls) == len(before) + len(fresh)


def test_both_side_by_side_lose_and_repeat_nothing_when_either_is_killed(
    project, rabbit, sql, target, old, new
):
    for name, keys in ONCE.items():
        write_route(project, target, name, **keys)
    write_route(project, target, "safe", True)
    write_route(project, target, "ordered", True, "1s", ordering={"key": "body.key"})
    tries = Counter()

    def answer(call):
        """Each call is refused once, so that its retry may pass to the other version."""
        tries[call.json["id"]] += 1
        return Reply(503, headers={"Retry-After": "0"}) if tries[call.json["id"]] == 1 else Reply(delay=0.1)

    target.answer(answer)
    versions = {"old": old, "new": new}
    workers = {name: project.run(env=env) for name, env in versions.items()}
    sent, numbers = {}, count()

    def send_until_it_has_made_calls(version):
        seen = len(target.calls)

        def enough():
            n = next(numbers)
            sent.update(publish(rabbit, route, n) for route in (*ONCE, "safe", "ordered"))
            return sum(call.headers["X-By"] == f"v-{version}" for call in target.calls[seen:]) >= 60

        wait_until(enough)

    for victim, env in versions.items():
        send_until_it_has_made_calls(victim)
        workers[victim].kill()
        workers[victim] = project.run(env=env)

    def unfinished():
        done, rows = set(accepted(target)), parked(sql)
        return [id for id, calls in sent.items() if not calls <= done and id not in rows]

    wait_until(lambda: not unfinished(), interval=0.3)
    assert [worker.stop() for worker in workers.values()] == [0, 0]

    effects = accepted(target)
    assert [id for id, times in Counter(effects).items() if times > 1 and id.split("/")[0] in ONCE] == []
    ordered = [int(id.split("/")[1]) for id in effects if id.startswith("ordered")]
    for key in range(3):
        own = [n for n, _ in groupby(n for n in ordered if n % 3 == key)]
        assert own == sorted(set(own))
    signatures, senders = {}, {}
    for call in target.calls:
        if not call.json["id"].startswith("nameless"):  # its redelivery has another id
            signatures.setdefault(call.json["id"], set()).add(call.headers["Idempotency-Key"])
        senders.setdefault(call.json["id"], set()).add(call.headers["X-By"])
    assert [id for id, keys in signatures.items() if len(keys) > 1] == []
    assert any(len(by) == 2 for by in senders.values()), "no retry passed from one version to the other"

    rows = {name: project.json("parked", "list", env=env) for name, env in versions.items()}
    assert {row["category"] for row in rows["new"]} == {"unknown_outcome"}
    assert {row["route"] for row in rows["new"]} <= ONCE.keys()
    assert [{field: row[field] for field in rows["old"][0]} for row in rows["new"]] == rows["old"]
