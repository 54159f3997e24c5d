"""Runs one of an app's jobs with some of its parts replaced."""

from collections.abc import Mapping
from contextlib import ExitStack
from copy import copy
from typing import Any

from sqlalchemy import Engine

from .. import ConfigError, Retry, Run, RunOptions
from ..capabilities import held
from ..errors import choices
from ..secrets import Secrets
from ..wiring.blueprints import DatabaseRef
from ..wiring.describing import describe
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
    real = {app.database(name).address: name for name in given if name in container.urls}
    app.close()  # So that nothing made earlier keeps the real store or databases.
    with ExitStack() as undo, app:

        def override(provider: Any, value: object) -> None:
            undo.enter_context(provider.override(value))

        override(container.store_database, container.store_database.provides("sqlite://", "store"))
        override(container.notifiers, [])
        providers = _providers(container)
        for blueprint in container.plan.jobs[job].walk():
            provider = container.components[blueprint.where]
            providers[blueprint.where.removeprefix(f"jobs.{job}.")] = provider
            if blueprint.role is Retry:  # Or a test would mark the real day as delivered.
                override(provider, MemoryRetry())
        for key, value in list(given.items()):
            services = (name for name, own in container.service_types.items() if is_a(own, key))
            if key in container.urls and isinstance(value, str | Engine):
                override(container.urls[key], given.pop(key))
            elif key in providers:
                override(providers[key], given.pop(key))
            for name in services:
                override(container.services[name], given.pop(key, value))

        names, controller = set(providers), container.controllers(job)
        if container.plan.jobs[job].makes:
            controller = _replaced(controller, given, names)
            _refuse_real_databases(controller, real)
        for key in given.keys() - names:
            raise ConfigError(f"Job {job} has no {key} to replace. {choices(str(key), names)}")
        override(container.controllers.providers[job], controller)
        return app.execute(job, options or RunOptions())


def _refuse_real_databases(controller: object, real: Mapping[str, str]) -> None:
    """One that the job's function makes for itself cannot be replaced, and would be written to."""
    for part in describe(controller, "", Secrets()).walk():
        for argument in part.arguments.values():
            if isinstance(argument, DatabaseRef) and (name := real.get(argument.address)):
                raise ConfigError(
                    f"The job still uses the real {name}. Have its function take {name} as a "
                    "parameter, so that a test can replace it."
                )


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
