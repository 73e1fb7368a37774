"""A record on this host's disk, for a time when neither the store nor RabbitMQ can keep it.

The worker that has it holds a lock on the file, which ends with its process. So a record that can be
locked is one that its writer has left behind.
"""

import fcntl
import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO


class LocalRecord:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None

    def inherit(self) -> bytes:
        """What a worker that is gone has left, which is then ours. Else empty."""
        with suppress(OSError):  # also from `exists`, in a home that we may not enter
            if self._file is None and self.path.exists():
                return self._lock().read()
        return b""

    def write(self, record: bytes) -> None:
        """Raises OSError."""
        file = self._file or self._lock()
        file.truncate(0)
        file.write(record)
        os.fsync(file.fileno())

    def remove(self) -> None:
        if file := self._file:
            self._file = None
            with file, suppress(OSError):
                file.truncate(0)  # for a worker that has opened it already
                self.path.unlink()

    def _lock(self) -> BinaryIO:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = self.path.open("a+b", buffering=0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        file.seek(0)
        self._file = file
        return file


@cache  # one for the life of the process: a reload must not drop the lock
def local_record(subject: str, namespace: str, database_url: str) -> LocalRecord:
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises for a user who has none)
    folder = Path(os.getenv("XDG_STATE_HOME") or f"{home}/.local/state", "esb-gateway")
    store = hashlib.sha256(database_url.rpartition("@")[2].encode()).hexdigest()[:16]
    return LocalRecord(folder / f"{namespace}-{store}.{subject}.json")
