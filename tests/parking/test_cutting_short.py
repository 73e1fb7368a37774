"""Commands that are cut short: by Ctrl-C, or by a reader that has seen enough."""

import os
import pty
import signal
import subprocess

import pytest

from gateway.dev.session import GATEWAY
from tests.support import wait_until
from tests.support.parking import failed


def start(project, *arguments, **streams):
    env = project.environment({"PYTHONUNBUFFERED": None})
    return subprocess.Popen([*GATEWAY, *arguments], cwd=project.path, env=env, **streams)


@pytest.mark.parametrize(
    ("command", "shown", "code"),
    [("discard --route orders --reason x", "[y/N]", 1), ("import -", "import", 130)],
)
async def test_ctrl_c_ends_a_wait_for_the_keyboard(project, park, listed, command, shown, code):
    ids = await park(failed({"no": 1}), failed({"no": 2}))
    keyboard, terminal = pty.openpty()
    os.set_blocking(keyboard, False)
    with os.fdopen(keyboard, "rb", buffering=0) as screen, os.fdopen(terminal, "wb") as tty:
        project.env["TERM"] = "xterm"
        process = start(project, "parked", *command.split(), stdin=tty, stderr=tty)
        try:
            wait_until(lambda: shown.encode() in (screen.read(65536) or b""))
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == code
        finally:
            process.kill()
    assert sorted(await listed()) == sorted(ids)


@pytest.mark.parametrize("command", ["check", "schema"])  # noticed at the last flush, and at a write
def test_a_reader_that_leaves_ends_the_command_quietly(offline_project, command):
    reading, writing = os.pipe()
    os.close(reading)
    with start(offline_project, command, stdout=writing, stderr=subprocess.PIPE) as process:
        os.close(writing)
        assert (process.stderr.read(), process.wait()) == (b"", 141)
