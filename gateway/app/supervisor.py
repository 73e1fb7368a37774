"""`gateway run --workers N`: restarts a worker that dies, and answers for all of them on one address."""

import asyncio
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import structlog

from gateway.amqp import Broker
from gateway.app.loading import compile_for, load_again
from gateway.app.signals import Signals, hold_signals
from gateway.config import Project, service_urls
from gateway.model.condition import WorkerCondition
from gateway.model.counts import WorkerReport
from gateway.store import Database
from gateway.util.errors import InvalidInput
from gateway.util.tasks import spawn, wait_for_event
from gateway.web.server import Backend, serving

log = structlog.get_logger()

_LONGEST_BACKOFF = 5.0
# A worker whose loop has been blocked this long has lost its connections, and will not fix itself.
_STUCK_AFTER = 60.0
_LONGEST_REPORT = 64 * 2**20
_decode = msgspec.json.Decoder(WorkerReport).decode
_ABSENT = WorkerCondition({}, broker_problem="a worker is starting")


class Supervisor:
    def __init__(self, project: Project, workers: int, drain_timeout: float) -> None:
        urls, namespace = service_urls(project.root), project.settings.namespace
        self._broker = Broker(urls.amqp, namespace)
        self._database = Database(urls.database, namespace)
        self._pipelines = compile_for(self._broker, project).pipelines
        self._project = project
        self._drain_timeout = drain_timeout
        self._reports: list[WorkerReport | None] = [None] * workers
        self._processes: set[asyncio.subprocess.Process] = set()
        self._stopping = asyncio.Event()
        self._ever_ready = False
        self._refused = False

    async def run(self, listener: socket.socket) -> None:
        signals = Signals()
        backend = Backend(
            lambda: self._project,
            self._broker,
            self._database,
            self._live_reports,
            self._conditions,
            lambda: self._pipelines,
        )
        connecting = spawn(self._broker.keep_connected())  # for the API and the console
        async with serving(backend, listener) as metrics:
            keepers = [spawn(self._keep(slot, signals, metrics.absorb)) for slot in range(len(self._reports))]
            while not signals.stop:
                await signals.raised.wait()
                if signals.take_reload() and (loaded := await load_again(self._broker, self._project.root)):
                    self._project, self._pipelines = loaded.project, loaded.pipelines
                    self._signal(signal.SIGHUP)
            self._stopping.set()
            self._signal(signal.SIGTERM)
            await asyncio.wait(keepers, timeout=self._drain_timeout)
            self._signal(signal.SIGKILL)
            await asyncio.wait(keepers)
        connecting.cancel()
        await asyncio.gather(self._broker.close(), self._database.close())
        if self._refused:
            raise InvalidInput("the workers cannot start")

    def _live_reports(self) -> list[WorkerReport]:
        return [report for report in self._reports if report]

    def _conditions(self) -> list[WorkerCondition]:
        return [report.condition if report else _ABSENT for report in self._reports]

    def _signal(self, number: int) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.send_signal(number)

    async def _keep(self, slot: int, signals: Signals, absorb: Callable[[], object]) -> None:
        backoff = 0.0
        while not self._stopping.is_set():
            began = time.monotonic()
            code = await self._run_worker(slot)
            absorb()
            self._reports[slot] = None
            if self._stopping.is_set():
                return
            if code == InvalidInput.exit_code and not self._ever_ready:
                self._refused = True
                signals.ask_to_stop()
                return
            log.error("a worker ended; starting another", exit_code=code)
            # One that was killed may have met a poison message, and must meet it again soon to get past it.
            failed_at_once = code > 0 and time.monotonic() - began < 10
            backoff = min(backoff * 2 + 0.1, _LONGEST_BACKOFF) if failed_at_once else 0.0
            await wait_for_event(self._stopping, backoff)

    async def _run_worker(self, slot: int) -> int:
        ours, theirs = socket.socketpair()
        arguments = (self._project.root, self._drain_timeout, len(self._reports), theirs.fileno())
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "gateway.app.child", *map(str, arguments)),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                preexec_fn=hold_signals,
            )
        self._processes.add(process)
        if self._stopping.is_set():
            process.terminate()
        reader, writer = await asyncio.open_connection(sock=ours, limit=_LONGEST_REPORT)
        try:
            while (line := await asyncio.wait_for(reader.readline(), _STUCK_AFTER)).endswith(b"\n"):
                report = self._reports[slot] = _decode(line)
                self._ever_ready |= report.condition.ready
        except TimeoutError:
            log.error("a worker is stuck; killing it", pid=process.pid)
            process.kill()
        except ConnectionError:
            pass
        code = await process.wait()
        self._processes.discard(process)
        writer.close()
        return code
