"""One local RabbitMQ node, with every listener on loopback."""

import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import quote

from gateway.dev import programs
from gateway.dev.process import HOST, Process, accepts, environment, free_port, run_tool
from gateway.dev.server import Server, write_private

_ON_LOOPBACK = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
_NO_BUSY_WAIT = "+sbwt none +sbwtdcpu none +sbwtdio none"


class ErlangNetwork:
    """A private epmd and a cookie. Nodes that share one can form a cluster.

    Left to itself, Erlang starts epmd as a daemon on all addresses, which outlives everything.
    """

    def __init__(self) -> None:
        self.port = free_port()
        self.cookie = secrets.token_hex(16)
        self._epmd: Process | None = None

    def start(self, env: dict[str, str]) -> Process:
        if self._epmd is None or not self._epmd.running:
            epmd = shutil.which("epmd", path=env["PATH"]) or "epmd"
            command = [epmd, "-address", HOST, "-port", str(self.port)]
            self._epmd = Process(command, log=Path(os.devnull), env=env)
            self._epmd.wait_until(lambda: accepts(self.port), "epmd")
        return self._epmd

    def close(self) -> None:
        """Call it after the nodes have stopped."""
        if self._epmd:
            self._epmd.stop()


class RabbitMQ(Server):
    """`config` adds to rabbitmq.conf, and is read at each start."""

    def __init__(
        self,
        folder: Path,
        *,
        version: str = programs.RABBITMQ_VERSION,
        name: str = "rabbit",
        config: Mapping[str, object] | None = None,
        plugins: Sequence[str] = (),
        network: ErlangNetwork | None = None,
    ) -> None:
        super().__init__(folder)
        self.folder.chmod(0o700)
        self.programs = programs.rabbitmq_folder(version)
        self.node = f"{name}@localhost"
        self.config = dict(config or {})
        self.plugins = ["rabbitmq_management", *plugins]
        self.network = network or ErlangNetwork()
        self._owns_network = network is None
        self.port = self._port("amqp")
        self.management_port = self._port("management")
        self.distribution_port = self._port("distribution")

    @property
    def url(self) -> str:
        return self.url_for("/")

    def url_for(self, vhost: str) -> str:
        return f"amqp://{self.user}:{self.password}@{HOST}:{self.port}/{quote(vhost, safe='')}"

    @property
    def management_url(self) -> str:
        return f"http://{self.user}:{self.password}@{HOST}:{self.management_port}"

    def ctl(self, *arguments: str) -> str:
        """Runs `rabbitmqctl` on this node."""
        env = self._environment()
        self.network.start(env)
        return run_tool([self.programs / "rabbitmqctl", "-q", *arguments], env=env, cwd=self.folder)

    def close(self) -> None:
        self.stop()
        if self._owns_network:
            self.network.close()

    def _launch(self, lock: IO[str]) -> Process:
        settings = {
            "listeners.tcp.default": f"{HOST}:{self.port}",
            "management.tcp.ip": HOST,
            "management.tcp.port": self.management_port,
            "distribution.listener.interface": HOST,
            "default_user": self.user,
            "default_pass": self.password,
            "log.console": "true",
            "log.console.use_colors": "off",
            "log.file": "false",
            **self.config,
        }
        lines = [f"{key} = {value}\n" for key, value in settings.items()]
        write_private(self.folder / "rabbitmq.conf", "".join(lines))
        # At its default of 32, delay queues hand a burst of retries back slowly.
        advanced = "[{rabbit, [{dead_letter_worker_consumer_prefetch, 1000}]}].\n"
        write_private(self.folder / "advanced.config", advanced)
        write_private(self.folder / "enabled_plugins", f"[{','.join(self.plugins)}].\n")
        write_private(self.folder / ".erlang.cookie", self.network.cookie)
        env = self._environment()
        epmd = self.network.start(env)
        # With this set the script becomes the node, where otherwise it stays as the node's parent.
        env["RUNNING_UNDER_SYSTEMD"] = "true"
        server = self.programs / "rabbitmq-server"
        return Process([server], log=self.log, needs=epmd, holds=[lock], env=env, cwd=self.folder)

    def _ready(self) -> bool:
        return self.process is not None and "Server startup complete" in self.process.output()

    def _environment(self) -> dict[str, str]:
        prefix = self.programs.parent.parent.parent
        downloaded = (prefix / "conda-meta").is_dir()  # with an Erlang of its own; else that is on PATH
        return environment(
            [self.programs, prefix / "lib/erlang/bin", prefix / "bin"] if downloaded else [],
            {
                "HOME": self.folder,
                "ERL_EPMD_ADDRESS": HOST,
                "ERL_EPMD_PORT": self.network.port,
                "ERL_CRASH_DUMP_SECONDS": 0,
                "RABBITMQ_NODENAME": self.node,
                "RABBITMQ_DIST_PORT": self.distribution_port,
                "RABBITMQ_CONF_ENV_FILE": self.folder / "rabbitmq-env.conf",
                "RABBITMQ_CONFIG_FILE": self.folder / "rabbitmq.conf",
                "RABBITMQ_ADVANCED_CONFIG_FILE": self.folder / "advanced.config",
                "RABBITMQ_ENABLED_PLUGINS_FILE": self.folder / "enabled_plugins",
                "RABBITMQ_MNESIA_BASE": self.folder / "data",
                "RABBITMQ_LOG_BASE": self.folder,
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{_NO_BUSY_WAIT} {_ON_LOOPBACK}",
                "RABBITMQ_CTL_ERL_ARGS": f"{_NO_BUSY_WAIT} {_ON_LOOPBACK}",
            },
        )
