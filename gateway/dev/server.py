"""What the local RabbitMQ and PostgreSQL share: a folder, a password, ports, starting and stopping."""

import fcntl
import os
import secrets
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import IO, Self

from gateway.dev.process import Process, free_port, port_is_free
from gateway.util.errors import Conflict


def write_private(path: Path, text: str) -> None:
    """Replaces the file in one step, and nobody else can read it at any moment."""
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
    draft.replace(path)


def take_lock(path: Path, patience: float, complaint: str) -> IO[str]:
    """The lock lasts until the file is closed, in this process and in any that it was passed to."""
    lock = path.open("w")
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        except BlockingIOError:
            if time.monotonic() >= deadline:
                lock.close()
                raise Conflict(complaint) from None
            time.sleep(0.1)


class Server(ABC):
    """Keeps all it has in `folder`, so another start there finds the same data, password and ports."""

    user = "gateway"

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "log"
        self.process: Process | None = None
        self._lock().close()  # so that the ports of last time are free again
        password = self.folder / "password"
        if not password.exists():
            write_private(password, secrets.token_hex(12))
        self.password = password.read_text()

    def _lock(self) -> IO[str]:
        """One server a folder. That of a parent that was killed may still be shutting down."""
        return take_lock(self.folder / "lock", 60, f"another server is using {self.folder}")

    def _port(self, name: str) -> int:
        """The port of last time, unless something else has taken it."""
        note = self.folder / f"{name}.port"
        if not (note.exists() and port_is_free(int(note.read_text()))):
            write_private(note, str(free_port()))
        return int(note.read_text())

    @abstractmethod
    def _launch(self, lock: IO[str]) -> Process: ...

    @abstractmethod
    def _ready(self) -> bool: ...

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.running

    def start(self, *, wait: bool = True) -> Self:
        if not self.running:
            self.kill()  # collects one that ended by itself
            with self._lock() as lock:
                self.process = self._launch(lock)
        if wait:
            assert self.process is not None
            self.process.wait_until(self._ready, type(self).__name__)
        return self

    def stop(self) -> None:
        if self.process:
            self.process.stop()

    def kill(self) -> None:
        if self.process:
            self.process.kill()

    def close(self) -> None:
        """The last call: stops the server, and whatever it kept running for a restart."""
        self.stop()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *error: object) -> None:
        self.close()
