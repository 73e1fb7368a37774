"""Fixtures for all tests. tests/README.md shows how to use them."""

import contextlib
import os
import secrets
from pathlib import Path

import hypothesis
import pytest
from yarl import URL

from gateway.dev.rabbitmq import RabbitMQ
from gateway.dev.services import scratch_folder
from tests.support import shared
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.rabbit import Management, Rabbit
from tests.support.sql import Sql
from tests.support.target import Target

_steady = {"deadline": None, "database": None, "suppress_health_check": [hypothesis.HealthCheck.too_slow]}
hypothesis.settings.register_profile("quick", max_examples=60, derandomize=True, **_steady)
hypothesis.settings.register_profile("thorough", max_examples=5000, derandomize=False, **_steady)
hypothesis.settings.load_profile("quick")

_RUN = pytest.StashKey[tuple[str, int]]()  # the services' folder, and the pid of the main pytest process


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.stash[_RUN] = config.workerinput["gateway_run"]
        return
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    folder = stack.enter_context(scratch_folder("gateway-tests-"))
    stack.callback(shared.stop, folder)
    config.stash[_RUN] = (str(folder), os.getpid())


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["gateway_run"] = node.config.stash[_RUN]


@pytest.fixture(autouse=True)
def _own_state_folder(pytestconfig, monkeypatch):
    """A worker's record of an outage reaches neither the developer's home nor another test."""
    folder, _ = pytestconfig.stash[_RUN]
    monkeypatch.setenv("XDG_STATE_HOME", f"{folder}/state/{secrets.token_hex(6)}")


@pytest.fixture(scope="session")
def shared_broker(pytestconfig):
    folder, owner = pytestconfig.stash[_RUN]
    return shared.urls("broker", Path(folder), owner)


@pytest.fixture(scope="session")
def shared_database(pytestconfig):
    folder, owner = pytestconfig.stash[_RUN]
    return shared.urls("database", Path(folder), owner)


@pytest.fixture
def amqp_url(shared_broker):
    name = f"test-{secrets.token_hex(6)}"
    api = Management(shared_broker["management_url"])
    api("PUT", f"vhosts/{name}", {})  # which also grants its maker all permissions
    yield str(URL(shared_broker["amqp_url"]).with_path(name))
    api("DELETE", f"vhosts/{name}")


@pytest.fixture
def database_url(shared_database):
    name = f"test_{secrets.token_hex(6)}"
    admin = Sql(shared_database["database_url"])
    admin.script(f"create database {name}")
    yield str(URL(admin.url).with_path(name))
    admin.script(f"drop database if exists {name} with (force)")


@pytest.fixture
def rabbit(amqp_url, shared_broker):
    with contextlib.closing(Rabbit(amqp_url, shared_broker["management_url"])) as client:
        yield client


@pytest.fixture
def sql(database_url):
    return Sql(database_url)


@pytest.fixture
def make_target():
    with contextlib.ExitStack() as stack:
        yield lambda tls=None: stack.enter_context(Target(tls))


@pytest.fixture
def target(make_target):
    return make_target()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    from tests.support.certificates import Certificates

    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def proxy():
    with contextlib.ExitStack() as stack:
        yield lambda url: stack.enter_context(Proxy(url))


@pytest.fixture
def offline_project(tmp_path):
    with contextlib.closing(Project(tmp_path / "project")) as project:
        yield project


@pytest.fixture
def project(amqp_url, database_url, tmp_path):
    env = {"GATEWAY_AMQP_URL": amqp_url, "GATEWAY_DATABASE_URL": database_url}
    with contextlib.closing(Project(tmp_path / "project", env)) as project:
        yield project


@pytest.fixture
def own_broker():
    with scratch_folder() as folder, RabbitMQ(folder / "rabbitmq") as broker:
        yield broker
        broker.kill()


@pytest.fixture
def own_rabbit(own_broker):
    with contextlib.closing(Rabbit(own_broker.url, own_broker.management_url)) as client:
        yield client
