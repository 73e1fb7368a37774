"""The time that a route adds: for a lone message, and at a steady quarter of full load."""

import asyncio
import statistics
import time

from benchmarks import orders
from benchmarks.jobs import TO_QUEUE, gateway, python_peer, queue_to_queue
from benchmarks.report import table
from benchmarks.rig import Run
from gateway.amqp import Broker
from gateway.model.properties import write_properties
from tests.support.waiting import wait_until

SECONDS = 10
CONTENDERS = {"gateway": gateway(TO_QUEUE), "tutorial aio-pika": python_peer("tutorial", "amqp")}


async def _delays(run, rate):
    """From the publish to `in` until the arrival from `out`, so the broker's two hops are included."""
    count, sent, delays = int(rate * SECONDS), {}, []

    def receive(delivery):
        delays.append(time.perf_counter() - sent[orders.number_of(delivery.body)])
        delivery.channel.ack(delivery)

    async with Broker(run.amqp_url, "bench") as broker:
        await (await broker.consumer_channel("out", receive)).consume(1000)
        publisher, began = broker.publisher(""), time.perf_counter()
        for n in range(count):
            if (ahead := began + n / rate - time.perf_counter()) > 0:
                await asyncio.sleep(ahead)
            body = orders.order(n)
            sent[n] = time.perf_counter()
            publisher.publish("", "in", write_properties({"message_id": str(n)}), body)
        while len(delays) < count:
            await asyncio.sleep(0.05)
    return delays[count // 10 :]


def measure(services, rounds):
    full = {}
    for name, contender in CONTENDERS.items():
        with Run(services) as run:
            full[name] = queue_to_queue(contender)(run, 30_000).rate
    loads = [(20, name) for name in CONTENDERS] + [
        (full["tutorial aio-pika"] / 4, name) for name in CONTENDERS
    ]
    loads.append((full["gateway"] / 4, "gateway"))
    found = {load: [] for load in loads}
    for _ in range(rounds):
        for rate, name in loads:
            with Run(services) as run:
                CONTENDERS[name](run)
                wait_until(lambda run=run: run.rabbit.consumers("in"))
                found[rate, name].append(statistics.quantiles(asyncio.run(_delays(run, rate)), n=100))

    def milliseconds(results, percentile):
        values = [result[percentile - 1] * 1000 for result in results]
        return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"

    rows = [
        (f"{rate:,.0f}", name, milliseconds(it, 50), milliseconds(it, 99))
        for (rate, name), it in found.items()
    ]
    table("Latency, queue to queue", ("messages/s", "", "median ms", "p99 ms"), rows)
