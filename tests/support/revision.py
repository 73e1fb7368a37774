"""The gateway as it was at a git revision, to run with this environment's dependencies."""

import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "5f9e173"


def _git(*arguments):
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    if done.returncode:
        problem = done.stderr.decode().strip()
        raise LookupError(
            f"git {' '.join(arguments)}: {problem}\nA shallow clone needs `git fetch --unshallow`."
        )
    return done.stdout


@cache
def environment_of(revision):
    """The variables under which `python -m gateway`, run in a project's folder, is that revision."""
    commit = _git("rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    folder = ROOT / ".gateway/revisions" / commit
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unpacked = Path(scratch, commit)
            unpacked.mkdir()
            subprocess.run(["tar", "-x"], input=_git("archive", commit, "gateway"), cwd=unpacked, check=True)
            compileall.compile_dir(unpacked, ddir=folder, quiet=1)
            with contextlib.suppress(OSError):  # another process was first
                unpacked.rename(folder)
    variables = {"PYTHONPATH": str(folder)}
    where = "import importlib.util; print(importlib.util.find_spec('gateway').origin)"
    found = subprocess.check_output(
        [sys.executable, "-P", "-c", where], env=os.environ | variables, text=True
    )
    assert Path(found.strip()).is_relative_to(folder), f"{found.strip()} would run in place of {revision}"
    return variables
