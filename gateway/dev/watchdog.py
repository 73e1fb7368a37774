"""Runs one program for as long as its standard input stays open, and leaves none of its processes behind.

The parent holds the other end of that pipe, so the kernel closes it however the parent ends, even by
kill -9. Run as a script; the first line of input is the JSON that `Process` writes.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time

import psutil


def kill_all(processes: list[psutil.Process]) -> None:
    """Kills them as a power cut would, and waits until they hold no port, lock or memory."""
    for action in (psutil.Process.suspend, psutil.Process.kill):  # frozen first, so that none tidies up
        for process in processes:
            with contextlib.suppress(psutil.Error):
                action(process)
    deadline = time.monotonic() + 10
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def die_with_watchdog() -> None:
    """For when the watchdog itself is killed. Only Linux offers this."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def main() -> int:
    order = json.loads(sys.stdin.readline())
    try:
        child = psutil.Popen(
            order["command"], stdin=subprocess.DEVNULL, preexec_fn=die_with_watchdog, **order["options"]
        )
    except OSError as error:
        sys.exit(f"error: {error}")
    with os.fdopen(order["report"], "w") as report:
        report.write(str(child.pid))
    while child.poll() is None and not select.select([sys.stdin], [], [], 0.1)[0]:
        pass
    family = []
    with contextlib.suppress(psutil.Error):
        family = [child, *child.children(recursive=True)]
        child.resume()
        child.send_signal(order["stop_signal"])
        child.wait(order["patience"])
    kill_all(family)
    code = int(child.wait())
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
