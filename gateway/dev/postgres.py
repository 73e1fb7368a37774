"""One local PostgreSQL on loopback, as durable as a real one."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from gateway.dev import programs
from gateway.dev.process import HOST, Process, environment, run_tool
from gateway.dev.server import Server

_DATA_OF_ROOT = Path("/var/lib/esb-gateway")


class PostgreSQL(Server):
    """`binaries` is the folder of another version's programs. `config` is read at each start."""

    def __init__(
        self, folder: Path, *, binaries: Path | None = None, config: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(folder)
        self.programs = binaries or programs.postgres_folder()
        self.config = dict(config or {})
        self.port = self._port("postgres")
        self._options: dict[str, Any] = {"env": environment([self.programs], {}), "cwd": "/"}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._home = self._make_home()
        self.data = self._home / "data"

    @property
    def url(self) -> str:
        return self.url_for("postgres")

    def url_for(self, database: str) -> str:
        return f"postgresql://{self.user}:{self.password}@{HOST}:{self.port}/{database}"

    def ctl(self, *arguments: str, tool: str = "psql") -> str:
        """Runs `psql`, or another client such as `pg_dump`, as the superuser."""
        login = {"PGHOST": HOST, "PGPORT": self.port, "PGUSER": self.user, "PGPASSWORD": self.password}
        env = environment([self.programs], {**login, "PGDATABASE": "postgres"})
        return run_tool([self.programs / tool, *arguments], env=env)

    def add_file(self, name: str, content: bytes) -> Path:
        """A file that only the server can read, as it demands of a TLS key."""
        path = self._home / name
        path.unlink(missing_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            os.fchown(file.fileno(), self._options.get("user", -1), self._options.get("group", -1))
        return path

    def _make_home(self) -> Path:
        """The one folder that the server's user owns; behind a link, if that user cannot reach ours."""
        home = self.folder / "cluster"
        if not home.exists():
            home.unlink(missing_ok=True)  # a link to data that has been deleted
            self.folder.chmod(0o711)
            if subprocess.run(["test", "-x", self.folder], **self._options).returncode == 0:
                home.mkdir(mode=0o700)
            else:
                _DATA_OF_ROOT.mkdir(parents=True, exist_ok=True)
                _DATA_OF_ROOT.chmod(0o711)
                home.symlink_to(tempfile.mkdtemp(prefix="postgres-", dir=_DATA_OF_ROOT))
            os.chown(home, self._options.get("user", -1), self._options.get("group", -1))
        return home.resolve()

    def _create_cluster(self) -> None:
        draft = self._home / "draft"  # so that an interrupted initdb is never taken for a cluster
        shutil.rmtree(draft, ignore_errors=True)
        password = self.add_file("password", self.password.encode())
        flags = ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        command = [str(self.programs / "initdb"), *flags, f"--username={self.user}", f"--pwfile={password}"]
        run_tool([*command, draft], **self._options)
        draft.rename(self.data)

    def _launch(self, lock: IO[str]) -> Process:
        if not self.data.exists():
            self._create_cluster()
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            # Not "$user" first: that may be our schema's name too, and the user's tables would be made in it.
            "search_path": "public",
            **self.config,
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        command = [str(self.programs / "postgres"), "-D", str(self.data), *flags]
        # SIGINT is the fast shutdown; SIGTERM would wait for every client to leave.
        return Process(command, log=self.log, stop_signal=signal.SIGINT, holds=[lock], **self._options)

    def _ready(self) -> bool:
        assert self.process is not None
        with contextlib.suppress(FileNotFoundError):
            words = (self.data / "postmaster.pid").read_text().split()  # what pg_ctl waits on, too
            return words[:1] == [str(self.process.pid)] and words[-1] == "ready"
        return False
