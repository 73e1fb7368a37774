"""What commands on the parking store read of a project, without its models."""

import pytest

from gateway.config import ProjectInvalid, load_settings
from gateway.config.store_settings import read_store_settings


@pytest.mark.parametrize(
    "settings", ["", "namespace: my-shop", "namespace: ${NOT_SET:-shop}", "limits: {max_body: 1KiB}"]
)
def test_they_agree_with_the_models(offline_project, settings):
    offline_project.write("gateway.yaml", settings)
    offline_project.write("routes/a.yaml", "name: a\nsensitive: body.x\n")
    offline_project.write("routes/more/b.yml", "name: b\n")
    offline_project.write("routes/c.yaml", "name: [sensitive")
    loaded = load_settings(offline_project.path)
    sensitive = {"a": ("body.x",), "b": ()}
    assert read_store_settings(offline_project.path) == (loaded.namespace, loaded.limits.max_body, sensitive)


@pytest.mark.parametrize(
    "settings", ["namspace: shop", "namespace: public", "namespace: [", "namespace: a.b"]
)
def test_the_namespace_is_never_guessed(offline_project, settings):
    offline_project.write("gateway.yaml", settings)
    with pytest.raises(ProjectInvalid):
        read_store_settings(offline_project.path)
