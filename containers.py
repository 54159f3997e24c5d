"""The composition root: builds a config file's jobs, and the services that run them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

from dependency_injector import providers
from dependency_injector.providers import ThreadSafeSingleton as Single

from .components.databases import SqlDatabase
from .components.queues.celery import CeleryQueue
from .components.queues.threads import ThreadQueue
from .components.store import SqlJobStore
from .controllers.app import App
from .controllers.running.fingerprints import fingerprints
from .controllers.running.finishing import Finisher
from .controllers.running.foreground import Foreground
from .controllers.running.jobs import Jobs
from .controllers.running.monitor import Monitor
from .controllers.running.runner import Runner
from .controllers.serving.checks import Checks
from .controllers.serving.health import Health
from .controllers.serving.operations import Operations
from .controllers.serving.overview import Overview
from .controllers.serving.scheduler import Scheduler
from .controllers.serving.service import Service as Serving
from .controllers.serving.worker import Routes, Worker
from .controllers.steps import Call
from .framework import Clock, ConfigError, Controller
from .framework.quality import Journal
from .framework.secrets import Secrets
from .framework.settings import Folder
from .framework.store import JobName, JobStore
from .framework.wiring.blueprints import Blueprint, Named, Service
from .framework.wiring.config import Config, read
from .framework.wiring.mistakes import validate
from .framework.wiring.planner import plan
from .framework.wiring.postponed import postponed

with postponed("dependency_injector.wiring"):  # It imports FastAPI, which takes 0.15 s.
    from dependency_injector.containers import DeclarativeContainer

T = TypeVar("T")


def _closing(
    cleanup: providers.Provider[ExitStack], make: Callable[..., T], *args: Any
) -> Single[T]:
    """A singleton that is closed with the app, if it was ever made."""

    def made(stack: ExitStack, *arguments: Any) -> T:
        return stack.enter_context(closing(cast(Any, make(*arguments))))

    return Single(made, cleanup, *args)


def _journal() -> Journal:
    from .components.quality.journal import SqlJournal  # Most commands do without it.

    return SqlJournal()


class Container(DeclarativeContainer):
    """Everything that lives as long as the process. A test can override any provider."""

    config = providers.Dependency(instance_of=Config)
    folder = providers.Dependency(instance_of=Path)
    secrets = providers.Dependency(instance_of=Secrets)
    general = config.provided.headrace
    clock = Single(Clock, general.timezone)
    cleanup = Single(ExitStack)

    # What the config describes. `_install` fills these in.
    databases = providers.Aggregate()
    """One singleton for each entry under [databases]."""
    jobs = providers.Aggregate()
    """One factory for each entry under [jobs]: every run gets fresh components."""
    components = providers.Aggregate()
    """One factory for each component, by where it stands: `jobs.Prices.reader`."""
    notifiers = providers.List()
    blueprints = providers.Dependency(instance_of=dict)
    fingerprints = providers.Object({})
    catalog = Single(
        Jobs,
        config.provided.jobs,
        blueprints,
        jobs.provider,
        components.provider,
        clock,
        secrets,
        fingerprints,
    )

    # What every run needs.
    store_database = Single(SqlDatabase, general.store, "store", folder)
    store = _closing(cleanup, SqlJobStore, store_database, clock)
    monitor = Single(Monitor, catalog, store, notifiers.provider, secrets)
    finisher = Single(Finisher, catalog, store, clock, secrets, monitor)
    runner = _closing(cleanup, Runner, catalog, store, finisher, general.grace)
    foreground = Single(Foreground, runner, store, finisher)

    # Several machines.
    routes = Single(Routes, catalog, store)
    broker = _closing(cleanup, CeleryQueue, general.broker, routes.provided.of)
    worker = providers.Factory(Worker, broker, routes, runner, store, clock, secrets)

    # What operators can do and see.
    operations = Single(
        Operations, catalog, store, runner, finisher, clock, secrets, general.max_queued
    )
    overview = Single(Overview, catalog, store, clock, config.provided.scheduler, monitor)
    checks = Single(
        Checks,
        *(catalog, store.provider, databases.provider, config.provided.databases),
        *(notifiers.provider, clock, secrets),
        providers.Callable(lambda url, make: url and make, general.broker, broker.provider),
    )

    # The service. With a broker, that takes the queue's place.
    queue = Single(ThreadQueue, runner, secrets)
    scheduler = Single(Scheduler, catalog, store, queue, clock, config.provided.scheduler)
    service = _closing(
        cleanup,
        Serving,
        *(scheduler, queue, runner, operations, store, clock, secrets, monitor),
        general.keep_history,
    )
    health = Single(Health, service, overview, checks, clock, secrets)


def load(path: str | Path = "headrace.toml") -> App:
    """The jobs of a config file, ready to run. Use it in a `with` block."""
    path, secrets = Path(path), Secrets()
    with _blaming(path, secrets):
        config, folder = read(path, secrets), path.resolve().parent
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        _keep_store_apart(config, folder)
        jobs, notifiers = plan(config, folder, secrets)
    container = Container(config=config, folder=folder, secrets=secrets)
    _install(container, jobs, notifiers)
    if config.headrace.broker:
        container.queue.override(container.broker)
        container.fingerprints.override(fingerprints(path, config, jobs))
    return App(container, container.cleanup().close)


def schedule(
    jobs: Iterable[tuple[str, str | timedelta, Callable[[], object]]], store: str = "sqlite://"
) -> Serving:
    """A service for (name, interval, callable) entries, to start and stop, with no config file.

    Its timers and history end with the process, unless it is given the URL of a store.
    """
    entries, secrets = list(jobs), Secrets()
    tables = {name: {"type": "call", "every": every} for name, every, _ in entries}
    if len(tables) < len(entries):
        raise ConfigError("Give each scheduled job a name of its own.")
    secrets.find("store", store)
    config = validate(Config, {"headrace": {"store": store}, "jobs": tables}, "")
    container = Container(config=config, folder=Path.cwd(), secrets=secrets)
    calls = {
        name: Blueprint(f"jobs.{name}", Controller, "call", Call, {"function": function})
        for name, _, function in entries
    }
    _install(container, calls)
    return container.service()


def _install(
    container: Container, jobs: dict[str, Blueprint], notifiers: Iterable[Blueprint] = ()
) -> None:
    """Give the container a provider for each database and blueprint."""
    urls, cleanup, folder = container.config.provided.databases, container.cleanup, container.folder
    databases = {name: _closing(cleanup, SqlDatabase, urls[name], name, folder) for name in urls()}
    components: dict[str, providers.Provider[Any]] = {}

    def provider(planned: Any, job: str) -> providers.Provider[Any]:
        match planned:
            case Blueprint(where=where, arguments=arguments):
                inner = {name: provider(value, job) for name, value in arguments.items()}
                components[where] = providers.Factory(planned.build).add_kwargs(**inner)
                return components[where]
            case Named(database, engine):
                return databases[database].provided.engine if engine else databases[database]
            case Service(type):
                return _services(container, job)[type]
            case list():
                return providers.List(*(provider(item, job) for item in planned))
            case dict():
                return providers.Dict({key: provider(item, job) for key, item in planned.items()})
        return providers.Object(planned)

    container.secrets().settle()
    container.databases.set_providers(databases)
    container.blueprints.override(jobs)
    container.jobs.set_providers({name: provider(job, name) for name, job in jobs.items()})
    container.notifiers.override(provider(list(notifiers), ""))
    container.components.set_providers(components)


def _services(container: Container, job: str) -> dict[Any, providers.Provider[Any]]:
    """A provider for each of `needs.SERVICES`."""
    return {
        Clock: container.clock,
        Folder: container.folder,
        Journal: providers.Factory(_journal),
        JobName: providers.Object(job),
        JobStore: container.store,
        Secrets: container.secrets,
    }


def _keep_store_apart(config: Config, folder: Path) -> None:
    """A job that writes to a SQLite file locks all of it, and could not renew its lease there."""
    try:
        store = SqlDatabase(config.headrace.store, "store", folder).address
    except ConfigError as error:
        raise ConfigError(str(error).replace("databases.store", "headrace.store")) from None
    for name, url in config.databases.items():
        if SqlDatabase(url, name, folder).address == store and store.startswith("sqlite"):
            raise ConfigError(f"headrace.store: give it a file of its own; {name} is that file.")


@contextmanager
def _blaming(path: Path, secrets: Secrets) -> Iterator[None]:
    """Start each line of a config error with the file's name."""
    try:
        yield
    except ConfigError as error:
        lines = secrets.hide(str(error)).splitlines()
        raise ConfigError("\n".join(f"{path}: {line}" for line in lines)) from None
