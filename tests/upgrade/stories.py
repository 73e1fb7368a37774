"""Work that one version leaves half done, and the next must finish.

Each story is a generator, so that all can share two workers. It writes its route; has the first version
leave something behind; prompts the second; and checks the end. A `yield` stands between these.
"""

from tests.support import Reply, wait_until

TOKEN = "a-token-for-the-upgrade"
BUSY = Reply(503, headers={"Retry-After": "0"})
FIVE = {"id": "o1", "lines": [{"n": n} for n in range(5)]}


class Stage:
    """One story's route and target."""

    def __init__(self, name, project, rabbit, target):
        self.name, self.project, self.rabbit, self.target = name, project, rabbit, target
        self.worker = None
        self.handed_over = False

    def route(self, answer, idempotent=False, http=None, to=None, **keys):
        """`answer` gives the target's reply to a body until the handover; from then on it accepts all."""
        self.target.answer(lambda call: None if self.handed_over else answer(call.json))
        call = {"url": self.target.url, "idempotent": idempotent, "headers": {"X-Id": "{{ ids.message }}"}}
        retry = {"initial_delay": "500ms", "multiplier": 1, "max_attempts": 1000}
        to = {"http": call | (http or {}), **(to or {})}
        self.project.route(self.name, {"to": to, "retry": retry, "breaker": False, **keys})

    def publish(self, body, id="m1"):
        self.rabbit.publish(self.name, body, message_id=id)

    def api(self, method, path, body=None):
        answer = self.worker.request(method, f"/api/{path}", body, {"Authorization": f"Bearer {TOKEN}"})
        assert answer.status < 300, answer.text
        return answer.json

    def rows(self, state="parked"):
        return self.api("GET", f"parked?route={self.name}&state={state}")["items"]

    def wait_for_rows(self, count, state="parked"):
        wait_until(lambda: len(self.rows(state)) == count, what=f"{self.name} has {count} rows {state}")
        return self.rows(state)

    def replay(self):
        return self.api("POST", "jobs", {"route": self.name, "keep_going": True})

    def accepted(self):
        calls = [call for call in self.target.calls if call.method == "POST" and call.reply]
        return [call.json["n"] for call in calls if call.reply.status == 200]

    def expect(self, numbers):
        wait_until(lambda: set(numbers) <= set(self.accepted()), what=f"{self.name} has delivered {numbers}")
        assert self.accepted() == numbers

    def ids(self):
        """Each number's id, having checked that all its calls had one id and one key, which no other had."""
        calls = {(c.json["n"], c.headers["X-Id"], c.headers["Idempotency-Key"]) for c in self.target.calls}
        assert all(len({call[field] for call in calls}) == len(calls) for field in range(3)), sorted(calls)
        return [id for _, id, _ in sorted(calls)]


def third_line_draws(reply):
    return lambda line: reply if line["n"] == 2 else None


def waiting_retries(stage):
    stage.route(lambda _: BUSY)
    yield
    stage.publish({"n": 0})
    stage.publish({"n": 1}, id=None)
    wait_until(lambda: len({call.body for call in stage.target.calls}) == 2)
    yield
    yield
    wait_until(lambda: len(stage.accepted()) >= 2)
    assert sorted(stage.accepted()) == [0, 1]
    assert stage.ids()[0] == "m1"


def items_in_a_retry(stage):
    stage.route(third_line_draws(BUSY), to={"for_each": "body.lines"})
    yield
    stage.publish(FIVE)
    stage.target.wait_for(3)
    yield
    yield
    stage.expect([0, 1, 2, 3, 4])
    assert stage.ids() == [f"m1:{n}" for n in range(5)]


def items_in_a_parked_row(stage):
    stage.route(third_line_draws(422), "by_key", to={"for_each": "body.lines"})
    yield
    stage.publish(FIVE)
    stage.wait_for_rows(1)
    yield
    stage.replay()
    yield
    stage.wait_for_rows(1, "resolved")
    stage.expect([0, 1, 2, 3, 4])
    assert stage.ids() == [f"m1:{n}" for n in range(5)]


def items_in_a_row_that_is_then_edited(stage):
    stage.route(third_line_draws(422), to={"for_each": "body.lines"})
    yield
    stage.publish(FIVE)
    (row,) = stage.wait_for_rows(1)
    yield
    # The positions that were stored as done now belong to other lines.
    patch = [{"op": "remove", "path": "/lines/2"}, {"op": "remove", "path": "/lines/0"}]
    stage.api("PATCH", f"parked/{row['id']}/body?version={row['version']}", patch)
    stage.replay()
    yield
    stage.wait_for_rows(1, "resolved")
    assert stage.accepted() == [0, 1, 3, 4]


def items_in_a_dedupe_claim(stage):
    stage.route(third_line_draws(422), to={"for_each": "body.lines"}, dedupe={"key": "body.id"})
    whole = {"id": "o0", "lines": [{"n": -1}]}
    yield
    stage.publish(whole, "m0")
    stage.expect([-1])
    stage.publish(FIVE)
    stage.wait_for_rows(1)
    yield
    stage.publish(whole, "m0")
    stage.publish(FIVE)
    yield
    stage.expect([-1, 0, 1, 2, 3, 4])
    stage.replay()
    stage.wait_for_rows(1, "resolved")
    assert stage.accepted() == [-1, 0, 1, 2, 3, 4]
    assert stage.ids() == ["m0:0", *(f"m1:{n}" for n in range(5))]


def an_owed_reply(stage):
    stage.route(lambda _: Reply(200, {"receipt": 7}), to={"reply": {"amqp": {"queue": "receipts"}}})
    yield
    stage.publish({"n": 0})
    stage.wait_for_rows(1)
    yield
    stage.rabbit.declare("receipts")
    stage.replay()
    yield
    stage.wait_for_rows(1, "resolved")
    (reply,) = stage.rabbit.drain("receipts", 1)
    assert (reply.json, reply.properties.message_id) == ({"receipt": 7}, "m1:reply")
    assert stage.accepted() == [0]


def the_owed_reply_of_an_item(stage):
    to = {"for_each": "body.lines", "reply": {"amqp": {"queue": "line-receipts"}}}
    stage.route(lambda _: Reply(200, {"receipt": 7}), to=to)
    yield
    stage.publish(FIVE)
    stage.wait_for_rows(1)
    yield
    stage.rabbit.declare("line-receipts")
    stage.replay()
    yield
    stage.wait_for_rows(1, "resolved")
    replies = stage.rabbit.drain("line-receipts", 5)
    assert [reply.properties.message_id for reply in replies] == [f"m1:{n}:reply" for n in range(5)]
    assert replies[0].json == {"receipt": 7}
    assert stage.accepted() == [0, 1, 2, 3, 4]


def ordered_messages(stage):
    stage.route(lambda _: BUSY, True, ordering={"key": "body.key"})
    yield
    for n in range(4):
        stage.publish({"key": "a", "n": n}, f"m{n}")
    stage.target.wait_for(1)
    yield
    stage.publish({"key": "a", "n": 4}, "m4")
    yield
    stage.expect([0, 1, 2, 3, 4])
    assert stage.ids() == [f"m{n}" for n in range(5)]


def a_held_key(stage):
    stage.route(lambda _: 422, ordering={"key": "body.key"})
    yield
    for n in (1, 2, 3):
        stage.publish({"key": "held", "n": n}, f"m{n}")
    stage.wait_for_rows(1)
    yield
    stage.publish({"key": "free", "n": 0}, "m0")
    yield
    stage.expect([0])
    stage.replay()
    stage.expect([0, 1, 2, 3])
    assert stage.ids() == [f"m{n}" for n in range(4)]


def a_running_replay_job(stage):
    answers = [422]
    stage.route(lambda _: answers[-1], concurrency=1)
    yield
    for n in range(30):
        stage.publish({"n": n}, f"m{n}")
    stage.wait_for_rows(30)
    answers.append(Reply(delay=1))
    job = stage.replay()["id"]
    wait_until(stage.accepted)
    yield
    yield
    wait_until(lambda: stage.api("GET", f"jobs/{job}")["finished_at"])
    assert len(stage.rows("resolved")) == 30
    assert sorted(stage.accepted()) == list(range(30))
    assert not stage.target.calls[-1].reply.delay, "the first version ran the whole job"
    assert stage.ids() == [f"m{n}" for n in range(30)]


def a_wait_for_verify(stage):
    """Last, since its wait must outlast the first worker."""
    verify = {"url": stage.target.url + "/{{ body.n }}", "after": "6s"}
    stage.route(None, http={"verify": verify})
    lookups = {"/0": 200, "/1": 404}
    stage.target.answer(lambda call: lookups.get(call.path) or Reply(drop=not stage.handed_over))
    yield
    stage.publish({"n": 0}, "m0")
    stage.publish({"n": 1}, "m1")
    stage.target.wait_for(2)
    yield
    yield
    calls = stage.target.wait_for(5)
    assert sorted(call.path for call in calls if call.method == "GET") == ["/0", "/1"]
    posts = [call for call in calls if call.method == "POST"]
    first, again = [call for call in posts if call.json["n"] == 1]
    assert first.headers["Idempotency-Key"] == again.headers["Idempotency-Key"]
    assert not again.reply.drop
    assert stage.rows() == []


STORIES = [
    waiting_retries,
    items_in_a_retry,
    items_in_a_parked_row,
    items_in_a_row_that_is_then_edited,
    items_in_a_dedupe_claim,
    an_owed_reply,
    the_owed_reply_of_an_item,
    ordered_messages,
    a_held_key,
    a_running_replay_job,
    a_wait_for_verify,
]
