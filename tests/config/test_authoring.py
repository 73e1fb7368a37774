"""`gateway init`, the editor schema, the reference page, and the repository's own project."""

import json
from pathlib import Path

import jsonschema_rs
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from typer.testing import CliRunner

from gateway.cli import app
from gateway.config import load_settings
from gateway.config.editor import FILES
from gateway.config.explain import models_in
from gateway.config.models.settings import Settings
from gateway.config.reference import reference
from gateway.operations.init import namespace_for

ROOT = Path(__file__).parents[2]


def gateway(*arguments, exits=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("name", "namespace"), [("Můj e-shop", "Muj-e-shop"), ("2027", "2027"), ("null", "null")]
)
def test_init_writes_a_project_that_passes(tmp_path, name, namespace):
    gateway("init", tmp_path / name)
    assert gateway("check", "--strict", "--project", tmp_path / name) == "ok: 1 route\n"
    assert load_settings(tmp_path / name).namespace == namespace
    gateway("test", "--project", tmp_path / name)


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / ".gitignore").write_text("mine\n")
    gateway("init", tmp_path)
    assert (tmp_path / ".gitignore").read_text() == "mine\n"
    assert (tmp_path / ".gateway/.gitignore").read_text() == "*\n"

    (tmp_path / "gateway.yaml").unlink()
    result = CliRunner().invoke(app, ["init", str(tmp_path)])
    assert "nothing was written" in str(result.exception)
    assert not (tmp_path / "gateway.yaml").exists()


@given(st.text())
@example("public")
@example("pg_" + "x" * 60)
def test_any_folder_name_gives_a_namespace(name):
    assert Settings(namespace=namespace_for(name)).namespace


def test_names_that_ascii_cannot_spell_stay_distinct():
    assert namespace_for("заказы") != namespace_for("платежи")


def test_the_repository_is_a_project_that_passes():
    assert gateway("check", "--strict", "--project", ROOT) == "ok: 3 routes\n"
    gateway("test", "--project", ROOT)


def test_the_editor_schema_agrees_with_the_loader():
    routes = jsonschema_rs.validator_for(json.loads(gateway("schema")))
    files = [*ROOT.glob("routes/*.yaml"), *ROOT.glob("examples/**/routes/*.yaml")]
    for file in files:
        routes.validate(YAML(typ="safe").load(file))
    smallest = {"name": "a", "from": {"queue": "a"}, "to": {"amqp": {"queue": "b"}}}
    assert routes.is_valid({**smallest, "concurrency": "${SLOTS}", "breaker": False, "x-anchors": 1})
    for wrong in ({"retyr": {}}, {"concurrency": "many"}, {"to": {}}, {"journal": 7}):
        assert not routes.is_valid(smallest | wrong)
    settings = json.loads(gateway("schema", "settings"))
    jsonschema_rs.validate(settings, YAML(typ="safe").load(ROOT / "gateway.yaml"))


def test_every_key_is_described():
    models = list(FILES.values())
    for model in models:
        assert model.__doc__, model
        for name, field in model.model_fields.items():
            assert field.description, (model, name)
            models += [inner for inner in models_in(field.annotation) if inner not in models]


def test_the_reference_page_is_current():
    assert (ROOT / "docs/routes.md").read_text("utf-8") == reference(), "run `make reference`"
