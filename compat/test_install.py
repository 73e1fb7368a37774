"""The package as users install it: outside the checkout, on the oldest and the newest Python."""

import contextlib
import json
import os
import pwd
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from compat.programs import ROOT, run
from gateway.dev.process import Process, free_port
from gateway.dev.programs import install
from tests.support import wait_until
from tests.support.project import Running

OLDEST, NEWEST = "3.11", "3.15"
UV = Path(sys.executable).with_name("uv")
TOKEN = "a-token-of-enough-length"


@pytest.fixture(scope="module")
def clone(folder):
    """A repository of the working tree's files, less what git ignores."""
    clone = folder / "clone"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All", cwd=clone)
    return clone


@pytest.fixture(scope="module")
def wheel(clone, folder):
    run(UV, "build", "--python", sys.executable, "--out-dir", folder / "dist", clone)  # by way of the sdist
    [wheel] = (folder / "dist").glob("*.whl")
    return wheel


class Installation:
    """An environment, and a home in which to use it. `ordinary` is for a user other than root."""

    def __init__(self, home, python, ordinary=False):
        self.home, self.bin = home, home / "venv/bin"
        self.python = install(f"python={python}") / "bin/python"
        home.mkdir()
        kept = {
            name: value for name, value in os.environ.items() if not re.match("GATEWAY_|PYTHON|XDG_", name)
        }
        self.env = kept | {"HOME": str(home), "PATH": f"{self.bin}:/usr/bin:/bin"}
        self.user = {}
        if ordinary and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        elif "GATEWAY_CACHE_DIR" in os.environ or os.geteuid():
            self.env["GATEWAY_CACHE_DIR"] = str(self.python.parents[2])

    def install(self, *arguments):
        run(UV, "venv", "--python", self.python, self.bin.parent)
        run(UV, "pip", "install", "--link-mode=copy", "--python", self.bin / "python", *arguments)

    def run(self, *command, **options):
        __tracebackhide__ = True
        return run(*command, **{"cwd": self.home, "env": self.env} | self.user | options)

    @contextlib.contextmanager
    def running(self, *command, port, env):
        options = {"cwd": self.home / "shop", "env": self.env | env, **self.user}
        process = Running(Process(command, log=self.home / "log", **options), port)
        try:
            yield process.wait_ready()
            assert process.stop() == 0
        finally:
            process.kill()
            print(process.logs)


@pytest.fixture
def installation(folder, request):
    home = folder / request.node.name[:30]
    yield lambda python, **options: Installation(home, python, **options)
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture
def services(amqp_url, database_url, target):
    urls = {"GATEWAY_AMQP_URL": amqp_url, "GATEWAY_DATABASE_URL": database_url}
    return urls | {"GATEWAY_OPERATOR_TOKEN": TOKEN, "ERP_URL": target.url}


@pytest.fixture
def first_day(services, target):
    """What a newcomer does, from `init` to a replay and a look at the console."""

    def go(it):
        def gateway(*arguments):
            return it.run("gateway", *arguments, cwd=it.home / "shop", env=it.env | services).stdout

        assert re.search(r"\d+\.\d+", it.run("gateway", "--version").stdout)
        it.run("gateway", "init", "shop")
        for command in ("check", "test", "doctor"):
            gateway(command)
        target.answer(503, 422, 200)
        port = free_port()
        command = ["gateway", "run", "--workers", "2", "--listen", f"127.0.0.1:{port}"]
        with it.running(*command, port=port, env=services) as running:
            gateway("send", "orders", "samples/order.json")
            [parked] = wait_until(lambda: json.loads(gateway("parked", "list", "--json")))
            bearer = {"Authorization": f"Bearer {TOKEN}"}
            assert running.get("/api/parked", bearer).status == 200
            page = running.get("/login")
            assets = re.findall(r'(?:href|src)="(/[^"]+\.(?:css|js)[^"]*)"', page.text)
            assert assets and all(running.get(asset).status == 200 for asset in assets)
            gateway("replay", parked["id"])
            gateway("status")
            wait_until(lambda: running.metric("gateway_received_total", route="orders") >= 1)
        assert len(target.calls) == 3
        assert not re.search("Traceback|Warning:|internal defect", running.logs)

    return go


def test_the_wheel_holds_every_file_of_the_package_and_no_other(wheel, clone):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == set(run("git", "ls-files", "gateway", cwd=clone).stdout.split())
    assert "gateway/py.typed" in packed


def test_base_install_from_the_wheel_on_the_oldest_python(installation, wheel, first_day):
    it = installation(OLDEST)
    it.install(wheel)
    first_day(it)
    for command in ("dev", "demo"):
        assert "`dev` extra" in it.run("gateway", command, check=2, cwd=it.home / "shop").stderr
    script = it.run("bash", "-c", "gateway --show-completion; true").stdout
    asking = "COMP_WORDS=(gateway parked gr); COMP_CWORD=2; _gateway_completion gateway; echo $COMPREPLY"
    assert it.run("bash", "-c", f"{script}\n{asking}").stdout == "groups\n"


def test_from_a_git_url_on_the_newest_python_as_an_ordinary_user(installation, clone, first_day):
    it = installation(NEWEST, ordinary=True)
    it.install(f"esb-gateway[dev] @ git+file://localhost{clone}")
    first_day(it)
    assert re.search(r"lost +0", it.run("gateway", "demo", "--listen", f"127.0.0.1:{free_port()}").stdout)


def test_lowest_versions_of_the_dependencies(installation, clone, first_day):
    it = installation(OLDEST)
    it.install("--resolution=lowest-direct", "-r", clone / "pyproject.toml", "--extra=dev", clone)
    modules = "pkgutil.walk_packages(gateway.__path__, 'gateway.')"
    each = f"[__import__(it.name) for it in {modules} if it.name != 'gateway.__main__']"
    it.run("python", "-c", f"import pkgutil, gateway; {each}")
    first_day(it)
    assert re.search(r"lost +0", it.run("gateway", "demo", "--listen", f"127.0.0.1:{free_port()}").stdout)


def test_the_commands_of_the_dockerfile(installation, clone, services):
    """With the image's Python and files, but in a folder and on a port of our own."""
    text = (clone / "compose/Dockerfile").read_text().replace("\\\n", "")
    it, port = installation(re.search(r"FROM python:([\d.]+)", text)[1], ordinary=True), free_port()
    text = text.replace("/opt/gateway", str(it.bin.parent)).replace("0.0.0.0", "127.0.0.1")
    text = text.replace("8080", str(port))
    source = it.home / "source"
    source.mkdir()
    for line in re.findall(r"^COPY ([^-].*)", text, re.M):
        *names, destination = line.split()
        run("cp", "-r", *names, source / destination, cwd=clone)
    building = os.environ | {"PATH": f"{it.python.parent}:{os.environ['PATH']}"}
    run("sh", "-c", re.search(r"^RUN (.*pip install.*)", text, re.M)[1], cwd=source, env=building)
    shutil.rmtree(source)
    health, entry, arguments = map(json.loads, re.findall(r"(?:CMD|ENTRYPOINT) (\[.*\])", text))

    it.run("gateway", "init", "shop")
    it.run(*health, check=1)
    with it.running(*entry, *arguments, port=port, env=services):
        it.run(*health)
