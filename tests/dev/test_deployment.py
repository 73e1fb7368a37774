"""The examples in compose/ keep the promises of the docs; the lock file and compat/ are up to date."""

import importlib
import re
import shutil
import subprocess
import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
COMPOSE = ROOT / "compose"


def seconds(text):
    return int(text.removesuffix("s"))


def drain(arguments):
    return seconds(arguments[arguments.index("--drain-timeout") + 1])


def test_each_example_waits_longer_than_the_drain():
    service = YAML().load(COMPOSE / "compose.yaml")["services"]["gateway"]
    assert seconds(service["stop_grace_period"]) > drain(service["command"])

    deployment, *_ = YAML().load_all(COMPOSE / "kubernetes/gateway.yaml")
    pod = deployment["spec"]["template"]["spec"]
    assert pod["terminationGracePeriodSeconds"] > drain(pod["containers"][0]["args"])

    unit = (COMPOSE / "systemd/gateway.service").read_text()
    assert int(re.search(r"TimeoutStopSec=(\d+)", unit)[1]) > drain(unit.split())


def test_compose_stays_on_loopback_and_finds_all_that_it_mounts(tmp_path):
    folder = shutil.copytree(COMPOSE, tmp_path / "compose", ignore=shutil.ignore_patterns("secrets"))
    subprocess.run([folder / "make-secrets"], check=True)
    token = (folder / "secrets/operator_token").read_text()
    subprocess.run([folder / "make-secrets"], check=True)
    assert (folder / "secrets/operator_token").read_text() == token
    assert (folder / "secrets").stat().st_mode & 0o077 == 0

    compose = YAML().load(folder / "compose.yaml")
    mounted = [secret["file"] for secret in compose["secrets"].values()]
    for service in compose["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        mounted += [volume.split(":")[0] for volume in service["volumes"] if str(volume).startswith("./")]
    assert [path for path in mounted if not (folder / path).exists()] == []


def test_compat_still_imports_and_the_tests_that_it_names_exist():
    """`make compat` takes too long to run on each change."""
    for path in ROOT.glob("compat/test_*.py"):
        importlib.import_module(f"compat.{path.stem}")
    named = re.findall(r'"(tests/[^":]+)(?:::(\w+))?"', (ROOT / "compat/test_servers.py").read_text())
    assert named
    for path, test in named:
        assert (ROOT / path).exists()
        assert not test or f"def {test}(" in (ROOT / path).read_text("utf-8")


def test_the_lock_file_meets_every_requirement():
    lock = (ROOT / "requirements.lock").read_text()
    assert "://" not in lock
    pinned = dict(re.findall(r"^([\w.-]+)==(\S+)", lock, re.M))
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    groups = [project["dependencies"], project["optional-dependencies"]["dev"]]
    for requirement in map(Requirement, chain(*groups, *settings["dependency-groups"].values())):
        version = pinned.get(canonicalize_name(requirement.name))
        assert version and requirement.specifier.contains(version, prereleases=True), "run `make lock`"
