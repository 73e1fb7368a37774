"""Where the RabbitMQ and PostgreSQL programs come from: conda-forge, once, into a cache; else from PATH."""

import asyncio
import fcntl
import os
import platform
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gateway.util.errors import Unreachable

RABBITMQ_VERSION = "4.2"
POSTGRES_VERSION = "18"


def cache_folder() -> Path:
    if chosen := os.environ.get("GATEWAY_CACHE_DIR"):
        return Path(chosen).resolve()
    if os.geteuid() == 0:
        # PostgreSQL runs as another user, who cannot enter root's home. Only root can write here.
        return Path("/var/cache/esb-gateway")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "esb-gateway"


def rabbitmq_folder(version: str = RABBITMQ_VERSION) -> Path:
    """The folder that holds `rabbitmq-server` and `rabbitmqctl`."""
    if conda_has_builds():
        # Not the wrappers in bin/: they change into the prefix, and set paths of their own.
        return install(f"rabbitmq-server={version}") / "lib/rabbitmq/sbin"
    # Debian's and Fedora's /usr/sbin wrapper switches to the system's node, so their real scripts go first.
    return _on_path("rabbitmq-server", [Path("/usr/lib/rabbitmq/bin")], "rabbitmq", "rabbitmq-server")


def postgres_folder() -> Path:
    """The folder that holds `postgres` and `initdb`."""
    if conda_has_builds():
        return install(f"postgresql={POSTGRES_VERSION}") / "bin"
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)  # never on PATH
    return _on_path("initdb", debian, "postgresql", "postgresql")


def conda_has_builds() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64" and platform.libc_ver()[0] == "glibc"


def _on_path(program: str, first: list[Path], formula: str, package: str) -> Path:
    found = shutil.which(program, path=os.pathsep.join([*map(str, first), *os.get_exec_path()]))
    if found is None:
        raise Unreachable(
            f"`{program}` is not on PATH, and gateway can download it only for Linux on x86-64. Install it "
            f"(`brew install {formula}`, `apt install {package}`), or set GATEWAY_AMQP_URL and "
            "GATEWAY_DATABASE_URL and use `gateway run`."
        )
    return Path(found).parent


def install(spec: str) -> Path:
    """The prefix that holds a conda-forge package, such as `postgresql=18`. Downloads on first use."""
    cache = cache_folder()
    prefix = cache / re.sub(r"[^\w.]+", "-", spec)
    done = prefix / ".installed"
    if done.exists():
        return prefix
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                print(f"Installing {spec} into {cache} (once)...", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
                with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
                    thread.submit(asyncio.run, _download(spec, prefix, cache)).result()
                _open_to_all(cache, prefix)
                done.touch()
    except Exception as error:  # rattler's errors share no base class
        raise Unreachable(
            f"cannot install {spec} from conda-forge into {cache}: {error}. "
            "Check the network, or choose another folder with GATEWAY_CACHE_DIR."
        ) from error
    return prefix


async def _download(spec: str, prefix: Path, cache: Path) -> None:
    import rattler

    async with asyncio.timeout(900):
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


def _open_to_all(cache: Path, prefix: Path) -> None:
    """Under a strict umask, the user that runs PostgreSQL for root could not read the programs."""
    if os.geteuid() != 0:
        return
    for path in (cache, prefix, *prefix.rglob("*")):
        if not path.is_symlink():
            mode = path.stat().st_mode
            path.chmod(mode | (0o055 if mode & 0o100 else 0o044))
