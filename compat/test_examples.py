"""The Compose file and the systemd unit, read by the programs that would run them."""

import json
import shutil
import sys
from pathlib import Path

from compat.programs import ROOT, debian, run
from gateway.dev.programs import install


def test_the_compose_file_is_valid(tmp_path):
    folder = shutil.copytree(ROOT / "compose", tmp_path / "compose", ignore=shutil.ignore_patterns("secrets"))
    run(folder / "make-secrets")
    compose = [install("docker-compose") / "bin/docker-compose", "--profile", "monitoring"]

    done = run(*compose, "config", "--format", "json", cwd=folder)

    assert done.stderr == ""
    services = json.loads(done.stdout)["services"]
    assert services.keys() == {"gateway", "rabbitmq", "postgres", "prometheus", "grafana"}


def test_the_unit_is_valid(tmp_path):
    text = (ROOT / "compose/systemd/gateway.service").read_text()
    unit = tmp_path / "gateway.service"
    unit.write_text(text.replace("/opt/gateway/bin", str(Path(sys.executable).parent)))

    # An unknown key is only a warning.
    assert "gateway.service" not in run(debian("systemd", "systemd-analyze"), "verify", unit).stderr
