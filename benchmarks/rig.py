"""What one timed run needs: a vhost, a database and a target of its own, a backlog, and a stopwatch."""

import asyncio
import contextlib
import itertools
import json
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from yarl import URL

from benchmarks.orders import SCHEMA, number_of
from gateway.amqp import Broker
from gateway.dev.process import Process, accepts, free_port
from gateway.model.properties import write_properties
from tests.support.project import Project
from tests.support.rabbit import Management, Rabbit, direct
from tests.support.sql import Sql
from tests.support.waiting import wait_until

ROOT = Path(__file__).parent.parent
_runs = itertools.count()


@dataclass
class Result:
    rate: float
    cpu: dict = field(default_factory=dict)  # microseconds a message, by process
    memory: float = 0.0  # the contender's peak, in MB


def tree(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def cpu_seconds(pid):
    total = 0.0
    for process in tree(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def peak_memory(pid):
    """Of the largest process in the tree, in MB, as the kernel recorded it."""
    peaks = [0]
    for process in tree(pid):
        with contextlib.suppress(OSError, StopIteration):
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peaks.append(int(next(line for line in lines if line.startswith("VmHWM")).split()[1]))
    return max(peaks) / 1024


class Run(contextlib.ExitStack):
    def __init__(self, services):
        super().__init__()
        self.services = services
        self.name = name = f"run{next(_runs)}"
        broker, database = services.broker, services.database
        api = Management(broker.management_url)
        api("PUT", f"vhosts/{name}")
        self.callback(api, "DELETE", f"vhosts/{name}")
        api("PUT", f"permissions/{name}/{broker.user}", dict.fromkeys(("configure", "write", "read"), ".*"))
        admin = Sql(database.url)
        admin.script(f"CREATE DATABASE {name}")
        self.callback(admin.script, f"DROP DATABASE {name} WITH (FORCE)")

        self.amqp_url, self.database_url = broker.url_for(name), str(URL(database.url).with_path(name))
        self.rabbit = self.enter_context(contextlib.closing(Rabbit(self.amqp_url, broker.management_url)))
        self.sql = Sql(self.database_url)
        self.rabbit.declare("in")
        self.rabbit.declare("out")
        self.pids = {"broker": broker.process.pid, "database": database.process.pid}

        port = free_port()
        self.sink_url = f"http://127.0.0.1:{port}"
        self.env = {
            "GATEWAY_AMQP_URL": self.amqp_url,
            "GATEWAY_DATABASE_URL": self.database_url,
            "SINK": self.sink_url,
        }
        self.project = Project(services.folder / name, self.env)
        self.project.schema("order", SCHEMA)
        self.pids["target"] = self.start(sys.executable, "-m", "benchmarks.sink", port).pid
        wait_until(lambda: accepts(port))

    def parked(self):
        return self.sql.value(
            "SELECT coalesce(sum(count), 0)::int FROM gateway.parked_counts WHERE state = 'parked'"
        )

    def start(self, *command):
        env = self.project.environment({"SCHEMA": self.project.path / "schemas/order.json"})
        log = self.services.folder / f"{self.name}.log"
        process = Process(list(map(str, command)), log=log, cwd=ROOT, env=env)
        self.callback(process.kill)
        return process

    def gateway(self, *arguments):
        running = self.project.run(*arguments, ready=False)
        self.callback(running.kill)
        return running

    def fill(self, count, make, queues=("in",), first=0):
        """Persistent and confirmed, each with an id of its own."""

        async def publish():
            async with Broker(self.amqp_url, "bench") as broker:
                publisher, unconfirmed, size = broker.publisher(""), [], 0
                for n in range(count):
                    properties = write_properties(
                        {"message_id": f"m-{first + n}", "content_type": "application/json"}
                    )
                    body = make(n)
                    unconfirmed.append(publisher.publish("", queues[n % len(queues)], properties, body))
                    size += len(body)
                    if len(unconfirmed) == 2000 or size > 2**25 or n == count - 1:
                        assert not any(await asyncio.gather(*unconfirmed))
                        unconfirmed, size = [], 0

        asyncio.run(publish())

    def at_target(self):
        with direct.open(f"{self.sink_url}/count") as answer:
            return json.load(answer)

    def numbers_in(self, queue):
        """Empties the queue, and gives the numbers of its messages in order."""
        count, numbers = self.rabbit.depth(queue), []

        def receive(delivery):
            numbers.append(number_of(delivery.body))
            delivery.channel.ack(delivery)

        async def drain():
            async with Broker(self.amqp_url, "bench") as broker:
                await (await broker.consumer_channel(queue, receive)).consume(1000)
                while len(numbers) < count:
                    await asyncio.sleep(0.02)

        asyncio.run(drain())
        return numbers

    def time(self, pid, progress, count, between=(0.1, 0.9)):
        """The rate between two shares of the work, which leaves out start-up and the last stragglers."""
        pids = {**self.pids, **({"contender": pid} if pid else {})}
        marks = []
        for share in between:
            wait_until(lambda share=share: progress() >= count * share, 900, f"{share:.0%} is done", 0.05)
            done, now = progress(), time.monotonic()
            marks.append((done, now, {name: cpu_seconds(pid) for name, pid in pids.items()}))
        (first, began, cpu_before), (last, ended, cpu_after) = marks
        cpu = {name: (cpu_after[name] - cpu_before[name]) / (last - first) * 1e6 for name in pids}
        return Result((last - first) / (ended - began), cpu, peak_memory(pid) if pid else 0)
