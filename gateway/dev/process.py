"""A child process that cannot outlive us, and the ports that such processes listen on."""

import contextlib
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from gateway.dev import watchdog
from gateway.util.errors import Unreachable

HOST = "127.0.0.1"
_TIME_TO_START = 180
_ports_given: set[int] = set()


def port_is_free(port: int, host: str = HOST) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """Below the range of outgoing connections, so that none takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        if port not in _ports_given and port_is_free(port):
            _ports_given.add(port)
            return port


def accepts(port: int, host: str = HOST) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


class Process:
    """Starts `command` under a watchdog (see watchdog.py). `options` are Popen's: env, cwd, user and so on.

    Output goes to `log`, or where ours goes. Even if we are killed, the process that it `needs` and the
    open files that it `holds` (a lock, say) last until it has ended.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log: Path | None = None,
        stop_signal: int = signal.SIGTERM,
        patience: float = 30,
        needs: "Process | None" = None,
        holds: Sequence[IO[Any]] = (),
        **options: Any,
    ) -> None:
        self.log = log
        self._log_start = log.stat().st_size if log and log.exists() else 0
        reader, report = os.pipe()
        held = [*holds, needs._lifeline] if needs else holds
        with log.open("ab") if log else contextlib.nullcontext() as output:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-P", watchdog.__file__],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[report, *(file.fileno() for file in held)],
                start_new_session=True,  # Ctrl-C reaches only us, and we stop things in order
            )
        os.close(report)
        assert self._watchdog.stdin is not None
        self._lifeline: IO[bytes] = self._watchdog.stdin
        order = {
            "command": command,
            "options": options,
            "stop_signal": stop_signal,
            "patience": patience,
            "report": report,
        }
        self._lifeline.write(json.dumps(order, default=str).encode() + b"\n")
        self._lifeline.flush()
        with os.fdopen(reader) as answer:
            pid = answer.read()
        if not pid:
            self.stop()
            raise Unreachable(f"cannot run {command[0]}{self._log_excerpt()}")
        self.pid = int(pid)

    @property
    def exit_code(self) -> int | None:
        """None while it runs; 128 + N after signal N."""
        return self._watchdog.poll()

    @property
    def running(self) -> bool:
        return self.exit_code is None

    def wait(self, timeout: float | None = None) -> int:
        return self._watchdog.wait(timeout)

    def wait_until(self, ready: Callable[[], bool], name: str) -> None:
        deadline = time.monotonic() + _TIME_TO_START
        while not ready():
            if not self.running or time.monotonic() > deadline:
                self.kill()
                raise Unreachable(f"{name} did not start{self._log_excerpt()}")
            time.sleep(0.05)

    def signal(self, number: int) -> None:
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def stop(self) -> int:
        self._lifeline.close()
        return self.wait()

    def kill(self) -> None:
        """kill -9 of the program and all its children."""
        if self.running:
            with contextlib.suppress(psutil.NoSuchProcess):
                watchdog.kill_all(psutil.Process(self._watchdog.pid).children(recursive=True))
        self.stop()

    def output(self) -> str:
        """What this run has added to the log."""
        assert self.log is not None
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def _log_excerpt(self) -> str:
        if self.log is None:
            return ""
        lines = self.output().splitlines()
        # The first complaint names the cause; what follows is mostly the crash it led to.
        first = next((n for n, line in enumerate(lines) if re.search("error|fatal", line, re.I)), -10)
        return f". From {self.log}:\n" + "\n".join(lines[first:][:10])


def run_tool(command: Sequence[str | Path], **options: Any) -> str:
    """Runs a service's own short-lived tool, and returns what it prints."""
    name = Path(command[0]).name
    try:
        done: subprocess.CompletedProcess[str] = subprocess.run(
            command, capture_output=True, text=True, timeout=120, **options
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unreachable(f"cannot run {name}: {error}") from error
    if done.returncode:
        raise Unreachable(f"{name} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def environment(programs: Sequence[Path], extra: Mapping[str, object]) -> dict[str, str]:
    """Built from nothing, so that the user's RABBITMQ_* and PG* settings cannot steer a local service."""
    path = os.pathsep.join([*map(str, programs), *os.get_exec_path()])
    return {"PATH": path, "LANG": "C.UTF-8", **{name: str(value) for name, value in extra.items()}}
