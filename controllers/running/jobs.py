"""The configured jobs, by name."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from datetime import tzinfo
from typing import Any

from ...framework import Clock, ConfigError, Controller, RunContext, RunOptions
from ...framework.capabilities import can_dry_run, can_undo, can_verify, lane_of
from ...framework.errors import choices
from ...framework.schedules import Schedule
from ...framework.secrets import Secrets
from ...framework.wiring.blueprints import Blueprint
from ...framework.wiring.config import JobSettings


class Jobs:
    """Knows each job's settings, and has the container build its components afresh."""

    def __init__(
        self,
        settings: Mapping[str, JobSettings],
        blueprints: Mapping[str, Blueprint],
        controllers: Callable[[str], Controller],
        components: Callable[[str], Any],
        clock: Clock,
        secrets: Secrets,
        fingerprints: Mapping[str, str] | None = None,
    ) -> None:
        self._fingerprints = fingerprints or {}
        self._settings, self._blueprints = settings, blueprints
        self._controllers, self._components, self._clock = controllers, components, clock
        self._secrets = secrets
        self._lanes: dict[str, str] = {}
        self._schedules: dict[str, Schedule] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def __contains__(self, job: str) -> bool:
        return job in self._settings

    def settings(self, job: str) -> JobSettings:
        """Raises `ConfigError`, with the valid names, if there is no such job."""
        if job not in self._settings:
            raise ConfigError(f"There is no job called {job}. {choices(job, self._settings)}")
        return self._settings[job]

    def blueprint(self, job: str) -> Blueprint:
        self.settings(job)
        return self._blueprints[job]

    def controller(self, job: str, options: RunOptions | None = None) -> Controller:
        """Build the job afresh. Raises `ConfigError` if it cannot honour the options."""
        self.settings(job)
        controller, options = self._controllers(job), options or RunOptions()
        if options.verify and not can_verify(controller):
            raise ConfigError(f"{job} cannot be verified: it has no source and target to compare.")
        if options.undo and not can_undo(controller):
            raise ConfigError(f"{job} cannot be undone: only a data_quality job keeps a journal.")
        if options.dry_run and not can_dry_run(controller):
            raise ConfigError(f"{job} has no dry run: it does not declare supports_dry_run = True.")
        return controller

    def context(self, job: str, **details: Any) -> RunContext:
        """Return a `RunContext` with the job's clock and the app's secrets."""
        return RunContext(job, clock=self.clock(job), secrets=self._secrets, **details)

    def components(self, job: str, having: str) -> dict[str, Any]:
        """The job's components that have this method, by where they stand in the config."""
        found = (b for b in self.blueprint(job).walk() if hasattr(b.factory, having))
        return {blueprint.where: self._components(blueprint.where) for blueprint in found}

    def lane(self, job: str) -> str:
        """The job's setting, or else its controller's choice, or else its own name."""
        if job not in self._lanes:
            chosen = lane_of(self.controller(job))
            # An address may hold what is masked everywhere else.
            self._lanes[job] = self._secrets.hide(self.settings(job).lane or chosen or "") or job
        return self._lanes[job]

    def fingerprint(self, job: str) -> str | None:
        """None without a broker, where one config serves every run."""
        return self._fingerprints.get(job)

    def clock(self, job: str) -> Clock:
        """The clock, in the job's time zone."""
        if not (zone := job in self and self.settings(job).timezone):
            return self._clock
        clock = copy(self._clock)
        clock.zone = zone
        clock.now = lambda: self._clock.now().astimezone(zone)
        return clock

    def schedule(self, job: str) -> Schedule | None:
        """None for a job that only runs on request."""
        settings = self.settings(job)
        if not settings.every and not settings.cron:
            return None
        if job not in self._schedules:
            zone = settings.timezone or self._clock.zone or _local_zone()
            self._schedules[job] = Schedule(zone, settings.every, settings.cron, settings.window)
        return self._schedules[job]


def _local_zone() -> tzinfo:
    from tzlocal import get_localzone

    return get_localzone()
