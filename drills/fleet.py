"""A project's worker processes, and the most memory that any of them has held."""

import contextlib
import random
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import psutil

from gateway.dev.process import HOST, Process, free_port
from tests.support import wait_until
from tests.support.project import GATEWAY, Project, Running

_PATIENCE = 180


class Fleet:
    """Each worker is a `gateway run` of its own, or with `supervised` all are under one `--workers N`."""

    def __init__(
        self,
        project: Project,
        workers: int,
        *,
        supervised: bool = False,
        change: str = "",
        env: Callable[[int], dict] = lambda slot: {},
    ) -> None:
        """`change` names one in tampered.py. `env` gives a worker's own variables."""
        self._env = env
        self.peak_megabytes = 0.0
        self._project = project
        self._supervised = supervised
        self._command = [
            *([sys.executable, "-P", Path(__file__).with_name("tampered.py"), change] if change else GATEWAY),
            *("run", "--workers", str(workers))[: 3 if supervised else 1],
        ]
        self.members = [self._start(slot) for slot in range(1 if supervised else workers)]
        self._closed = threading.Event()
        threading.Thread(target=self._watch_memory, daemon=True).start()

    def _start(self, slot: int) -> Running:
        project, port = self._project, free_port()
        process = Process(
            [*self._command, "--listen", f"{HOST}:{port}"],
            log=project.path.parent / f"worker-{slot}.log",
            cwd=project.path,
            env=project.environment({"DRILL_WORKER": slot, **self._env(slot)}),
        )
        return Running(process, port)

    def wait_ready(self) -> "Fleet":
        for member in self.members:
            member.wait_ready(_PATIENCE)
        return self

    def kill_one(self, chance: random.Random) -> None:
        """kill -9, and another takes its place."""
        self._measure()
        if self._supervised:
            with contextlib.suppress(psutil.NoSuchProcess):
                chance.choice(wait_until(lambda: self.members[0].children)).kill()
        else:
            slot = chance.randrange(len(self.members))
            self.members[slot].kill()
            self.replace(slot)

    def replace(self, slot: int) -> Running:
        self.members[slot] = self._start(slot)
        return self.members[slot]

    def stop(self) -> list[int]:
        """SIGTERM; gives the exit codes."""
        self._measure()
        return [member.stop(_PATIENCE) for member in self.members]

    def close(self) -> None:
        self._closed.set()
        for member in self.members:
            member.kill()

    def _watch_memory(self) -> None:
        while not self._closed.wait(0.5):
            self._measure()

    def _measure(self) -> None:
        """The kernel keeps each process's peak, so none is missed between two looks."""
        for member in self.members:
            with contextlib.suppress(psutil.Error, OSError):
                for process in member.children if self._supervised else [member]:
                    if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                        self.peak_megabytes = max(self.peak_megabytes, int(peak[1]) * 1024 / 1e6)
