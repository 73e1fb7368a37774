"""The first release, from git history, and this tree: each as the variables that select it."""

import pytest

from tests.support.revision import FIRST_RELEASE, environment_of


@pytest.fixture
def old():
    return {**environment_of(FIRST_RELEASE), "VERSION": "old"}


@pytest.fixture
def new():
    return {"VERSION": "new"}
