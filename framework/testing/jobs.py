"""Runs one of an app's jobs with some of its parts replaced."""

from collections.abc import Mapping
from contextlib import ExitStack
from copy import copy
from typing import Any

from sqlalchemy import Engine

from .. import ConfigError, Retry, Run, RunOptions
from ..capabilities import held
from ..errors import choices
from ..wiring.services import is_a
from .doubles import MemoryRetry


def run_job(
    app: Any,
    job: str,
    overrides: Mapping[Any, object] | None = None,
    /,
    options: RunOptions | None = None,
    **more: object,
) -> Run:
    """Run one job of an `app` from `build` or `load`, and close that.

    An override is named for a component of the job (`reader`, `transforms[0]`), a database, a
    service (also by its type), or a provider of the container (`clock`). The run has a throwaway
    store and Retry, and alerts nobody; all else that is not replaced is the real thing.
    """
    container, given = app.container, {**(overrides or {}), **more}
    app.jobs.settings(job)
    app.close()  # So that nothing made earlier keeps the real store or databases.
    with ExitStack() as undo, app:

        def override(provider: Any, value: object) -> None:
            undo.enter_context(provider.override(value))

        database = container.store_database
        override(database, database.provides("sqlite://", "store"))
        override(container.notifiers, [])
        replaceable = _providers(container)
        for blueprint in container.plan.jobs[job].walk():
            provider = container.components[blueprint.where]
            replaceable[blueprint.where.removeprefix(f"jobs.{job}.")] = provider
            if blueprint.role is Retry:  # Or a test would mark the real day as delivered.
                override(provider, MemoryRetry())

        inside = {}
        for key, value in given.items():
            if key in container.urls and isinstance(value, str | Engine):
                override(container.urls[key], value)
            elif key in replaceable:
                override(replaceable[key], value)
            elif names := [name for name, own in container.service_types.items() if is_a(own, key)]:
                for name in names:
                    override(container.services[name], value)
            else:
                inside[key] = value

        names, provider = set(map(str, replaceable)), container.controllers.providers[job]
        controller = provider()
        if container.plan.jobs[job].makes:
            controller = _replaced(controller, inside, names)
        for key in inside.keys() - names:
            raise ConfigError(f"Job {job} has no {key} to replace. {choices(str(key), names)}")
        override(provider, controller)
        return app.execute(job, options or RunOptions())


def _providers(container: Any) -> dict[Any, Any]:
    own = {name: value for name, value in vars(container).items() if hasattr(value, "override")}
    services = {name: container.services[name] for name in container.plan.services}
    return own | services | dict(container.databases.providers)


def _replaced(component: Any, given: Mapping[Any, object], names: set[str], path: str = "") -> Any:
    """Return a copy of a component made in Python, with these inside it. It adds to `names`."""
    names.add(path)
    if path in given:
        return given[path]
    if isinstance(component, Retry):
        return MemoryRetry()
    if not (inner := held(component)):
        return component
    new = {id(c): _replaced(c, given, names, f"{path}.{n}".lstrip(".")) for n, c in inner.items()}
    twin = copy(component)
    for attribute, value in vars(component).items():
        if type(value) is dict:
            value = {key: new.get(id(item), item) for key, item in value.items()}
        elif type(value) in (list, tuple):
            value = [new.get(id(item), item) for item in value]
        if any(name.partition("[")[0] == attribute.lstrip("_") for name in inner):
            vars(twin)[attribute] = new.get(id(value), value)
    return twin
