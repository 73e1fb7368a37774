"""Turns a project's routes into pipelines. It reads the project's files, and nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.clients import Clients
from gateway.components.formats.decode import Decoder
from gateway.components.hooks import modules
from gateway.components.hooks.calling import hook_step, load_hook
from gateway.components.steps.enrich.step import compile_enrich
from gateway.components.steps.transform import filter_step, transform_step
from gateway.components.steps.validate.step import validate_step
from gateway.components.targets import compile_target
from gateway.config import Problem, Project, ProjectInvalid
from gateway.config.models import steps as models
from gateway.config.models.route import Route
from gateway.expressions import Invalid, Place
from gateway.model.failures import Stage
from gateway.pipeline.pipeline import Branch, Pipeline, Step
from gateway.util.errors import InvalidInput


def compile_project(project: Project, clients: Clients | None = None) -> dict[str, Pipeline]:
    """Raises ProjectInvalid with every problem. Without `clients`, the pipelines are only for checking."""
    modules.start_afresh(project.root)
    problems: list[Problem] = []
    clients = clients or Clients()
    pipelines = {}
    for route in project.routes.values():
        compiler = _RouteCompiler(route, project, clients)
        if pipeline := compiler.compile():
            pipelines[route.name] = pipeline
        problems += compiler.problems
    if problems:
        raise ProjectInvalid(problems)
    return pipelines


class _RouteCompiler:
    def __init__(self, route: Route, project: Project, clients: Clients) -> None:
        self._route, self._project, self._clients = route, project, clients
        self._decoder = Decoder(route.from_.format, project.settings.limits, route)
        self.problems: list[Problem] = []

    def compile(self) -> Pipeline | None:
        route = self._route
        steps, body = self._steps(route.steps, route.from_.format)
        branches = []
        for index, branch in enumerate(route.to):
            own_steps, _ = self._steps(branch.steps, body)
            with self._reporting(branch.target.place):
                target = compile_target(route, branch, self._project, self._clients)
                when = branch.when.matches if branch.when else None
                branches.append(
                    Branch(index, when, own_steps, target, route.destination_of(branch), str(branch.place))
                )
        return None if self.problems else Pipeline(route, self._decoder, steps, tuple(branches))

    @contextmanager
    def _reporting(self, place: Place) -> Iterator[None]:
        try:
            yield
        except Invalid as error:
            self.problems.append(
                Problem.at(error.place if error.place.file else place, error.message, error.fix)
            )
        except ProjectInvalid as error:
            self.problems += error.problems
        except InvalidInput as error:
            self.problems.append(Problem.at(place, str(error)))

    def _steps(self, given: tuple[models.Step, ...], body: str) -> tuple[tuple[Step, ...], str]:
        """`body` says what the body is before the steps, as a format or "any"; it is also given after."""
        steps = []
        for step in given:
            with self._reporting(step.place):
                steps.append(self._step(step, body))
            if step.python:
                body = "any"
            elif mapping := step.template or step.transform:
                body = "text" if isinstance(mapping, models.TextTemplate) else "json"
        return tuple(steps), body

    def _step(self, step: models.Step, body: str) -> Step:
        place = str(step.place)
        if step.validate_:
            check = validate_step(step.validate_, self._project.root, body, self._decoder)
            return Step(check, False, Stage.VALIDATE, place)
        if step.filter:
            return Step(filter_step(step.filter), False, Stage.FILTER, place)
        if step.enrich:
            return Step(compile_enrich(step.enrich, self._route, self._clients), True, Stage.ENRICH, place)
        if step.python:
            hook = load_hook(step.python.call, self._project, step.python.timeout, Stage.PYTHON, place)
            return Step(hook_step(hook), True, Stage.PYTHON, place)
        mapping = step.template or step.transform
        assert mapping
        return Step(transform_step(mapping.build), False, Stage.TRANSFORM, place)
