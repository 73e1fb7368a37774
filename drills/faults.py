"""The faults. Each does its harm, waits, and returns once the cause is gone."""

import sys
import time
from collections.abc import Callable, Mapping
from functools import partial

from drills.producer import Producer
from drills.site import Site
from drills.target import Mode
from tests.support import wait_until

Fault = Callable[[Site, float], None]


def _kill_worker(site: Site, _seconds: float) -> None:
    site.fleet.kill_one(site.random)


def _kill(service: str, site: Site, seconds: float) -> None:
    getattr(site, service).kill()
    time.sleep(seconds)
    getattr(site, service).start()


def _restart(service: str, site: Site, seconds: float) -> None:
    getattr(site, service).stop()
    time.sleep(seconds)
    getattr(site, service).start()


def _network(service: str, harm: str, site: Site, seconds: float) -> None:
    proxy = getattr(site, f"{service}_proxy")
    getattr(proxy, harm)()
    time.sleep(0 if harm == "reset" else seconds)
    proxy.heal()


def _alarm(site: Site, seconds: float) -> None:
    site.broker.ctl("set_vm_memory_high_watermark", "0")
    time.sleep(seconds)
    site.broker.ctl("set_vm_memory_high_watermark", "0.6")


def _target(mode: Mode, site: Site, seconds: float) -> None:
    site.target.become(mode)
    time.sleep(seconds)
    site.target.become("flaky")


FAULTS: dict[str, Fault] = {
    "kill a worker": _kill_worker,
    "broker memory alarm": _alarm,
    **{
        name: fault
        for service in ("broker", "database")
        for name, fault in {
            f"kill the {service}": partial(_kill, service),
            f"restart the {service}": partial(_restart, service),
            f"{service} link resets": partial(_network, service, "reset"),
            f"{service} link drops": partial(_network, service, "refuse"),
            f"{service} link stalls": partial(_network, service, "stall"),
        }.items()
    },
    "target hangs": partial(_target, "hanging"),
    "target drops replies": partial(_target, "dropping"),
    "target refuses": partial(_target, "refusing"),
    "target answers slowly": partial(_target, "slow"),
}


def under_faults(site: Site, producer: Producer, messages: int, rate: float, plan: Mapping[str, int]) -> int:
    """Sends the messages in as many batches as there are faults, so that each fault meets traffic."""
    names = [name for name, times in plan.items() for _ in range(times)]
    site.random.shuffle(names)
    for number, name in enumerate(names):
        batch = messages * (number + 1) // len(names) - messages * number // len(names)
        # Some stalls outlast the heartbeats, the leases and the statement timeouts.
        seconds = site.random.choice([1, 3, 12]) if "stalls" in name else site.random.uniform(0.2, 2.5)
        calls = len(site.target.calls)
        producer.send(batch, rate)
        wait_until(
            lambda calls=calls: len(site.target.calls) > calls, 330, f"calls flow before fault {number}"
        )
        time.sleep(site.random.uniform(0, 0.6) * batch / rate)
        print(f"  {time.strftime('%X')} fault {number + 1} of {len(names)}: {name}", file=sys.stderr)
        FAULTS[name](site, seconds)
        producer.wait()
    return len(names)
