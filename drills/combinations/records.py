"""What the targets of each kind have seen, read as calls."""

import contextlib
import json
import threading
import time
from pathlib import Path

import pika
import pika.exceptions

from drills.combinations.ledger import Call
from tests.support.sql import Sql

# Only `by_key` routes give a key, so any other second write shows. A few fail as in a deadlock.
_TABLE = """
CREATE TABLE effects (
    position bigserial, at timestamptz DEFAULT clock_timestamp(),
    name text, stamp text, bad boolean CHECK (NOT bad), key text UNIQUE
);
CREATE FUNCTION flaky() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF random() < 0.005 THEN RAISE deadlock_detected; END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER flaky BEFORE INSERT ON effects FOR EACH ROW EXECUTE FUNCTION flaky();
"""
_ROWS = "SELECT date_part('epoch', at) AS at, name, stamp, 'row' AS answer FROM effects ORDER BY position"


class Records:
    """`file` is written by the HTTP and the Python target. The queues `effects` and `replies` must exist."""

    def __init__(self, file: Path, databases: list[Sql], amqp_url: str) -> None:
        self.replies: list[Call] = []
        self._published: list[Call] = []
        self._noted: dict[int, Call] = {}
        self._file, self._unfinished, self._reading = file.open("rb"), b"", threading.Lock()
        self._databases = databases
        for database in databases:
            database.script(_TABLE)
        self._closing = False
        self._thread = threading.Thread(target=self._consume, args=[amqp_url], daemon=True)
        self._thread.start()

    def calls(self) -> list[Call]:
        rows = [Call(**row) for database in self._databases for row in database(_ROWS)]
        with self._reading:
            *lines, self._unfinished = (self._unfinished + self._file.read()).split(b"\n")
            for fields in map(json.loads, lines):
                id = fields.pop("id")
                self._noted[id] = self._noted[id]._replace(**fields) if id in self._noted else Call(**fields)
            return [*self._noted.values(), *rows, *self._published]

    def close(self) -> None:
        self._closing = True
        self._thread.join(10)
        self._file.close()

    def _consume(self, url: str) -> None:
        while not self._closing:
            with (
                contextlib.suppress(pika.exceptions.AMQPError, OSError),
                pika.BlockingConnection(pika.URLParameters(url)) as connection,
            ):
                channel = connection.channel()
                channel.basic_qos(prefetch_count=1000)
                for queue in ("effects", "replies"):
                    channel.basic_consume(queue, self._take)
                while not self._closing and len(channel.consumer_tags) == 2:
                    connection.process_data_events(0.2)
            time.sleep(0.2)

    def _take(self, channel, method, properties, body: bytes) -> None:
        fields, headers = json.loads(body), properties.headers or {}
        if method.routing_key == "replies":
            self.replies += [Call(time.time(), row["name"]) for row in fields.get("rows", [fields])]
        else:
            known = {"worker": headers["x-worker"], "stamp": headers["x-stamp"], "answer": "published"}
            self._published.append(Call(time.time(), fields["name"], echo=method.redelivered, **known))
        channel.basic_ack(method.delivery_tag)
