"""The timed jobs. Each takes a Run and a count, checks that every message arrived, and gives a Result."""

import shutil
import subprocess
import sys
from functools import cache

from benchmarks import orders
from benchmarks.rig import ROOT
from gateway.dev.process import free_port
from tests.support.waiting import wait_until

PATIENCE = 900
PEERS = ROOT / "benchmarks/peers"
VALIDATE = {"validate": "schemas/order.json"}
TO_QUEUE = {"amqp": {"queue": "out"}}
TO_TABLE = {
    "postgres": {
        "url": "${GATEWAY_DATABASE_URL}",
        "sql": "insert into sales values (:n, :id, :total)",
        "params": {"n": "{{ body.n }}", "id": "{{ body.order_id }}", "total": "{{ body.total }}"},
        "idempotent": True,
    }
}
TWENTY_FIELDS = {
    "n": "{{ body.n }}",
    "number": "{{ body.order_id }}",
    "title": "Order {{ body.order_id }}",
    "placed": "{{ body.placed_at }}",
    "status": "{{ body.status | upper }}",
    "channel": "{{ body.channel }}",
    "source": "shop",
    "currency": "{{ body.currency }}",
    "gross": "{{ body.total }}",
    "net": "{{ (body.total - body.discount) | money }}",
    "customer": "{{ body.customer.id }}",
    "email": "{{ body.customer.email }}",
    "name": "{{ body.customer.name }}",
    "street": "{{ body.address.street }}",
    "city": "{{ body.address.city }}",
    "zip": "{{ body.address.zip }}",
    "country": "{{ body.address.country }}",
    "payment": "{{ body.payment.reference }}",
    "note": "{{ body.note | default('') }}",
    "lines": {
        "for_each": "body.items",
        "value": {"sku": "{{ item.sku }}", "amount": "{{ item.qty * item.price }}"},
    },
}


def to_http(path="ok"):
    return {"http": {"url": f"${{SINK}}/{path}", "idempotent": True}}


# Contenders: each starts on a Run, and gives the id of its process.


def gateway(to, *steps, arguments=(), files=None, **keys):
    def start(run):
        for name, content in (files or {}).items():
            run.project.write(name, content)
        run.project.route("in", {"steps": [VALIDATE, *steps], "to": to, **keys})
        return run.gateway(*arguments).pid

    return start


def without_telemetry(run):
    run.project.route("in", {"steps": [VALIDATE], "to": TO_QUEUE})
    arguments = "run", "--project", run.project.path, "--listen", f"127.0.0.1:{free_port()}"
    return run.start(sys.executable, "-m", "benchmarks.without_telemetry", *arguments).pid


def dedupe_among(stored_keys):
    def start(run):
        run.project.route("in", {"steps": [VALIDATE], "to": TO_QUEUE, "dedupe": {"key": "body.order_id"}})
        run.project.cli("migrate")
        run.sql.script(f"""
            INSERT INTO gateway.dedupe_claims (key, digest, token, until, purge_at)
            SELECT gen_random_uuid(), n, -1, now() + interval '7 days', now() + interval '7 days'
            FROM generate_series(1, {stored_keys}) n
        """)
        return run.gateway().pid

    return start


def python_peer(module, job):
    return lambda run: run.start(sys.executable, "-m", f"benchmarks.peers.{module}", job).pid


@cache
def _install_rascal():
    if not shutil.which("npm"):
        sys.exit("The Rascal peer needs Node.js and npm. To go without it: make bench ARGS='--skip Rascal'")
    subprocess.run(["npm", "install", "--silent", "--no-package-lock", "--no-audit"], cwd=PEERS, check=True)


def rascal(job):
    def start(run):
        _install_rascal()
        return run.start("node", PEERS / "with_rascal.js", job).pid

    return start


def shovel(run):
    here = f"amqp:///{run.name}"
    settings = {
        "src-uri": here,
        "src-queue": "in",
        "dest-uri": here,
        "dest-queue": "out",
        "ack-mode": "on-confirm",
    }
    run.rabbit.api("PUT", "parameters/shovel/{vhost}/bench", {"value": settings})


# Jobs.


def queue_to_queue(contender, make=orders.order, keys=None):
    def job(run, count):
        run.fill(count, make)
        result = run.time(contender(run), lambda: run.rabbit.depth("out"), count)
        wait_until(lambda: run.rabbit.depth("out") >= count, PATIENCE)
        numbers = run.numbers_in("out")
        assert sorted(numbers) == list(range(count)), "messages were lost or repeated"
        if keys:
            assert sorted(numbers, key=lambda n: n % keys) == sorted(numbers, key=lambda n: (n % keys, n))
        return result

    return job


def queue_to_http(contender, make=orders.order, between=(0.1, 0.9)):
    def job(run, count):
        run.fill(count, make)
        result = run.time(contender(run), run.at_target, count, between)
        wait_until(lambda: run.at_target() == count, PATIENCE)
        return result

    return job


def queue_to_table(contender, table, make=orders.order):
    def job(run, count):
        run.sql.script("""
            CREATE TABLE sales (n int PRIMARY KEY, id text, total numeric);
            CREATE TABLE failed (id serial PRIMARY KEY, message_id text, error text, headers json, body bytea)
        """)
        run.fill(count, make)
        # Counting rows while it runs would slow the database down.
        result = run.time(contender(run), lambda: count - run.rabbit.depth("in"), count)
        wait_until(lambda: run.sql.value(f"SELECT count(*) FROM {table}") == count, PATIENCE)
        return result

    return job


def outbox_to_queue(contender):
    """The relay alone: the route behind it is paused."""

    def job(run, count):
        run.project.route("in", {"from": {"queue": "in", "outbox": {}}, "to": TO_QUEUE})
        run.sql.script(run.project.cli("outbox", "ddl").stdout)
        run.project.cli("pause", "in")
        rest = orders.order(0).decode().partition(",")[2]
        run.sql(
            """INSERT INTO gateway_outbox (body)
            SELECT '{"n": ' || n || ',' || $1 FROM generate_series(0, $2::int - 1) n""",
            *(rest, count),
        )
        result = run.time(contender(run), lambda: run.rabbit.depth("in"), count)
        wait_until(lambda: not run.sql.value("SELECT count(*) FROM gateway_outbox"), PATIENCE)
        assert sorted(run.numbers_in("in")) == list(range(count))
        return result

    return job


def replay_to_queue(run, count):
    """Orders are parked under a schema that is too strict, which is then fixed."""
    run.project.schema("order", {**orders.SCHEMA, "required": ["vat_id"]})
    run.project.route("in", {"steps": [VALIDATE], "to": TO_QUEUE})
    run.fill(count, orders.order)
    first = run.gateway().wait_ready()
    wait_until(lambda: run.parked() == count, PATIENCE, interval=1)
    first.stop()
    run.project.schema("order", orders.SCHEMA)
    worker = run.gateway().wait_ready()
    run.project.cli("replay", "--route", "in", "--yes", "--no-wait")
    result = run.time(worker.pid, lambda: run.rabbit.depth("out"), count)
    wait_until(
        lambda: not run.sql.value("SELECT count(*) FROM gateway.parked WHERE state <> 'resolved'"), PATIENCE
    )
    assert sorted(run.numbers_in("out")) == list(range(count))
    return result
