"""A worker under the supervisor. It reports on a socket, and stops when the other end of that closes."""

import asyncio
import socket
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import uvloop

from gateway.app.signals import Signals
from gateway.app.worker import Worker
from gateway.config import load_project
from gateway.telemetry.logs import configure_logging
from gateway.util.errors import GatewayError


async def _run(root: Path, drain_timeout: float, siblings: int, descriptor: int) -> None:
    worker = Worker(load_project(root), drain_timeout, siblings)
    signals = Signals()
    line = socket.socket(fileno=descriptor)
    line.set_inheritable(False)
    reader, writer = await asyncio.open_connection(sock=line)

    async def stop_when_orphaned() -> None:
        with suppress(ConnectionError):
            await reader.read()
        signals.ask_to_stop()

    orphaned = asyncio.create_task(stop_when_orphaned())

    def report() -> None:
        if not orphaned.done() and not writer.transport.get_write_buffer_size():
            writer.write(msgspec.json.encode(worker.report()) + b"\n")

    await worker.run(signals, report)


if __name__ == "__main__":
    configure_logging()
    try:
        uvloop.run(_run(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])))
    except GatewayError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
