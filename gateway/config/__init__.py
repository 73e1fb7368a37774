"""A project's files: the models of their keys, and loading them.

Names are imported when first used, so that an operator command does not pay for the route models.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gateway.config.problems import Problem, ProjectInvalid
from gateway.config.services import ServiceUrls, service_urls

if TYPE_CHECKING:
    from gateway.config.project import Project, load_project, read_project
    from gateway.config.reading import load_settings

__all__ = [
    "Problem",
    "Project",
    "ProjectInvalid",
    "ServiceUrls",
    "load_project",
    "load_settings",
    "read_project",
    "service_urls",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    module = "reading" if name == "load_settings" else "project"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
