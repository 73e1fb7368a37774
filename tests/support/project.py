"""A user's project in a temporary folder, and the real `gateway` command run on it."""

import contextlib
import json
import os
import signal
import subprocess
import textwrap
import urllib.error
import urllib.request
from dataclasses import dataclass
from email.message import Message

import psutil
from prometheus_client.parser import text_string_to_metric_families

from gateway.dev import watchdog
from gateway.dev.process import Process, free_port
from gateway.dev.session import GATEWAY
from tests.support.rabbit import as_bytes, direct
from tests.support.waiting import TIMEOUT, wait_until


@dataclass
class Response:
    status: int
    headers: Message
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


class Project:
    """`env` is added to each command's environment; a value of None removes the variable."""

    def __init__(self, path, env=None):
        self.path = path
        self.env = dict(env or {})
        self.processes = []
        (path / "routes").mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        """Text is dedented, bytes are kept, and anything else becomes JSON (which is YAML too)."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(as_bytes(textwrap.dedent(content) if isinstance(content, str) else content))
        return path

    def route(self, name, content):
        """Writes routes/NAME.yaml. A dict gets `name` and `from: {queue: NAME}` unless it has its own."""
        if isinstance(content, dict):
            content = {"name": name, "from": {"queue": name}, **content}
        return self.write(f"routes/{name}.yaml", content)

    def schema(self, name, content):
        """Writes schemas/NAME, with .json added to a bare name, and returns the path that a route uses."""
        name = f"schemas/{name}" if "." in name else f"schemas/{name}.json"
        self.write(name, content)
        return name

    def settings(self, content):
        return self.write("gateway.yaml", content)

    def environment(self, env=None):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GATEWAY_")}
        merged = {**inherited, "GATEWAY_CACHE_DIR": os.getenv("GATEWAY_CACHE_DIR"), **self.env, **(env or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def cli(self, *arguments, check=True, input="", env=None, text=True, timeout=2 * TIMEOUT):
        """Runs a command to its end. `check` is True (exit code 0), another exit code, or False (any)."""
        __tracebackhide__ = True
        done = subprocess.run(
            [*GATEWAY, *map(str, arguments)],
            cwd=self.path,
            env=self.environment(env),
            input=input if text else as_bytes(input),
            capture_output=True,
            text=text,
            timeout=timeout,
        )
        if check is not False and done.returncode != (0 if check is True else check):
            raise AssertionError(
                f"gateway {arguments} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
            )
        return done

    def json(self, *arguments, **options):
        __tracebackhide__ = True
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def run(self, *arguments, command="run", ready=True, env=None, port=None):
        """Starts `gateway run` on a port of its own, and waits for /readyz unless `ready` is False."""
        __tracebackhide__ = True
        port = port or free_port()
        running = self.spawn(command, "--listen", f"127.0.0.1:{port}", *arguments, env=env, port=port)
        return running.wait_ready() if ready else running

    def spawn(self, *arguments, env=None, port=None):
        """Starts any command in the background."""
        log = self.path.parent / f"{self.path.name}-{len(self.processes)}.log"
        command = [*GATEWAY, *map(str, arguments)]
        running = Running(Process(command, log=log, cwd=self.path, env=self.environment(env)), port)
        self.processes.append(running)
        return running

    def close(self):
        for running in self.processes:
            running.kill()
            # pytest shows this only for a test that failed.
            print(f"--- gateway, pid {running.pid} ---\n{running.logs[-20_000:]}")


class Running:
    """A `gateway` process."""

    def __init__(self, process, port):
        self._process = process
        self._seen = []  # its children, which are no longer its own once it is killed alone
        self.pid = process.pid
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    @property
    def logs(self):
        """stdout and stderr so far."""
        return self._process.output()

    @property
    def events(self):
        """The log lines that are JSON objects."""
        lines = self.logs.split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith('{"')]

    @property
    def exit_code(self):
        """None while it runs; 128 + N after signal N."""
        return self._process.exit_code

    @property
    def children(self):
        """psutil processes, such as the workers of a supervisor."""
        return psutil.Process(self.pid).children(recursive=True)

    def request(self, method, path, body=None, headers=None):
        """The Response, whatever its status."""
        kind = {} if isinstance(body, bytes | str | None) else {"Content-Type": "application/json"}
        data = None if body is None else as_bytes(body)
        request = urllib.request.Request(self.url + path, data, kind | (headers or {}), method=method)
        try:
            response = direct.open(request, timeout=TIMEOUT)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Response(response.status, response.headers, response.read())

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    @property
    def ready(self):
        try:
            return self.get("/readyz").status == 200
        except OSError:
            return False

    def wait_ready(self, timeout=2 * TIMEOUT):
        __tracebackhide__ = True
        wait_until(lambda: self.exit_code is not None or self.ready, timeout, "/readyz answers 200")
        assert self.exit_code is None, f"gateway exited {self.exit_code}:\n{self.logs}"
        return self

    def wait_for_log(self, text, timeout=TIMEOUT):
        __tracebackhide__ = True
        wait_until(lambda: self.exit_code is not None or text in self.logs, timeout, f"{text!r} is logged")
        assert text in self.logs, f"gateway exited {self.exit_code} without logging {text!r}:\n{self.logs}"

    def metrics(self):
        """The samples of /metrics, each with `name`, `labels` and `value`."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, /, **labels):
        """The sum of the samples that have this name and these labels."""
        return sum(s.value for s in self.metrics() if s.name == name and labels.items() <= s.labels.items())

    def signal(self, number):
        """Signals this process alone, not its children."""
        with contextlib.suppress(psutil.Error):
            self._seen += self.children
        self._process.signal(number)

    def wait(self, timeout=TIMEOUT):
        return self._process.wait(timeout)

    def stop(self, timeout=TIMEOUT):
        """SIGTERM; returns the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """kill -9, children included."""
        self._process.kill()
        watchdog.kill_all(self._seen)
