"""The one broker and one database of a test run, each started when a test first asks for it.

Each lives in a keeper process of its own (this module, run with -m) that follows the main pytest process,
because the xdist worker that asked first may finish first.
"""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from gateway.dev.postgres import PostgreSQL
from gateway.dev.rabbitmq import RabbitMQ
from gateway.dev.server import write_private
from tests.support.waiting import wait_until


def urls(kind, folder, owner):
    """The URLs of the "broker" or the "database", under the names that services.json gives them."""
    if attached := os.environ.get("GATEWAY_TEST_SERVICES"):
        return json.loads(Path(attached, "services.json").read_text())
    found, log = folder / f"{kind}.json", folder / f"{kind}.log"
    with (folder / f"{kind}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not log.exists():
            with log.open("w") as output:
                command = [sys.executable, "-m", __name__, kind, folder, str(owner)]
                keeper = subprocess.Popen(
                    command, cwd=Path(__file__).parents[2], stdout=output, stderr=output
                )
            (folder / f"{kind}.pid").write_text(str(keeper.pid))
            wait_until(lambda: found.exists() or keeper.poll() is not None, timeout=1200)
    assert found.exists(), f"the {kind} did not start:\n{log.read_text()}"
    return json.loads(found.read_text())


def stop(folder):
    keepers = []
    for note in folder.glob("*.pid"):
        with contextlib.suppress(psutil.NoSuchProcess):
            keepers.append(psutil.Process(int(note.read_text())))
    (folder / "stop").touch()
    wait_until(lambda: not any(map(alive, keepers)))


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _keep(kind, folder, owner):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # after Ctrl-C, fixtures still tidy up on the services
    with (RabbitMQ if kind == "broker" else PostgreSQL)(folder / kind) as service:
        if kind == "broker":
            found = {"amqp_url": service.url, "management_url": service.management_url}
        else:
            found = {"database_url": service.url}
        write_private(folder / f"{kind}.json", json.dumps(found))
        while alive(owner) and not (folder / "stop").exists():
            time.sleep(0.1)
        if kind == "broker":
            service.kill()  # its data is about to be deleted, and an orderly stop takes seconds


if __name__ == "__main__":
    _keep(sys.argv[1], Path(sys.argv[2]), psutil.Process(int(sys.argv[3])))
