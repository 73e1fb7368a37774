"""The local services keep their data through a crash, stay on loopback, and leave nothing behind."""

import signal
import subprocess
import sys

import psutil
import pytest

from gateway.dev import programs
from gateway.dev.postgres import PostgreSQL
from gateway.dev.process import Process, accepts
from gateway.dev.services import scratch_folder
from gateway.util.errors import Unreachable
from tests.support import wait_until
from tests.support.shared import alive
from tests.support.sql import Sql


def test_the_database_keeps_commits_through_kill_9():
    with scratch_folder() as folder:
        (folder / "private").mkdir(mode=0o700)  # under root, the server's user cannot enter this
        with PostgreSQL(folder / "private/db", config={"work_mem": "7MB"}) as database:
            sql = Sql(database.url)
            sql.script("create table t as select 7 as n")
            database.kill()
            assert not accepts(database.port)
            database.start()
            assert sql.value("select n from t") == 7
            assert "not properly shut down" in database.log.read_text()
            assert database.ctl("-Atc", "show work_mem") == "7MB\n"

        with PostgreSQL(folder / "private/db") as again:
            assert (again.url, sql.value("select n from t")) == (database.url, 7)

        again.config["no_such_setting"] = 1
        with pytest.raises(Unreachable, match=r"(?s)PostgreSQL did not start.*no_such_setting"):
            again.start()
    assert not database.data.exists()


@pytest.mark.parametrize("victim", ["parent", "watchdog"])
def test_a_program_ends_with_whoever_started_it(victim):
    code = "from gateway.dev.process import Process; print(Process(['sleep', '600']).pid); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        program = psutil.Process(int(parent.stdout.readline()))
        (parent if victim == "parent" else program.parent()).kill()
        wait_until(lambda: not alive(program))


def test_a_program_that_ignores_its_stop_signal_is_killed_with_its_children(tmp_path):
    stubborn = Process(["sh", "-c", "trap '' TERM; sleep 600 & wait"], patience=0.1, log=tmp_path / "log")
    (child,) = wait_until(psutil.Process(stubborn.pid).children)
    assert stubborn.stop() == 128 + signal.SIGKILL
    assert not alive(child)


def test_without_conda_builds_programs_come_from_path(monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "conda_has_builds", lambda: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "rabbitmq-server").touch(mode=0o755)
    assert (programs.rabbitmq_folder() / "rabbitmq-server").exists()

    monkeypatch.setattr(programs.shutil, "which", lambda *_, **__: None)
    with pytest.raises(Unreachable, match=r"`initdb` is not on PATH.*brew install postgresql"):
        programs.postgres_folder()


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['rattler'] = None; from gateway.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "demo"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "the `dev` extra (missing: rattler)" in done.stderr
