"""Finds the component that a `type` names, and makes sure that it can play the role."""

import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, distribution, entry_points
from types import ModuleType
from typing import Any

from ..errors import ConfigError, choices
from .blueprints import name_of
from .fit import misfit
from .mistakes import located

_GROUP = "headrace.components"


def role_name(role: type) -> str:
    """As in the names of entry points: quality_task."""
    return re.sub("(?<=.)([A-Z])", r"_\1", role.__name__).lower()


@cache
def _built_in() -> EntryPoints:
    return distribution("headrace").entry_points.select(group=_GROUP)


@cache
def _registered() -> list[EntryPoint]:
    """The built-ins come last, so that no plug-in takes one's name."""
    return [*entry_points(group=_GROUP), *_built_in()]


def installed(role: type) -> dict[str, EntryPoint]:
    """The registered components that may play a role, by their `type`."""
    prefix = f"{role_name(role)}."
    found = {point.name: point for point in _registered() if "." not in point.name}
    own = (point for point in _registered() if point.name.startswith(prefix))
    return found | {point.name.removeprefix(prefix): point for point in own}


def offered(role: type, given: str = "") -> str:
    """The sentences that say what a `type` may be."""
    names = installed(role)
    return f"{choices(given, names)} " * bool(names) + 'For code of yours, write "module:name".'


def find(role: type, given: str | Callable[..., Any], where: str) -> Callable[..., Any]:
    """Return the class or function that a `type` names or is. Any will do for the role `object`."""
    noun = "service" if role is object else role_name(role).replace("_", " ")
    name = given if isinstance(given, str) else name_of(given)
    try:
        factory = (point := _point(role, name)) and point.load() if given is name else given
        reason = factory and role is not object and misfit(role, factory)
    except Exception as error:
        raise ConfigError(f"{where}: {name} cannot be loaded: {_cause(error, name)}") from None
    if not callable(factory):
        others = {p.name.split(".")[0] for p in _registered() if p.name.endswith(f".{name}")}
        but = f", only a {' and a '.join(sorted(others)).replace('_', ' ')}" if others else ""
        raise ConfigError(f"{where}: there is no {noun} called {name}{but}. {offered(role, name)}")
    if reason:
        raise ConfigError(f"{where}: a {noun} is expected, but {name} {reason}.")
    return factory


def _point(role: type, name: str) -> EntryPoint | None:
    """Looks through all installed packages only if it must, since that takes a while."""
    if ":" in name:
        return EntryPoint(name, name, _GROUP)
    built_in = _built_in().select(name=f"{role_name(role)}.{name}")
    return next(iter(built_in), None) or installed(role).get(name)


def _cause(error: Exception, name: str) -> str:
    module, _, wanted = name.partition(":")
    if wanted and not re.fullmatch(r"[\w.]+(?<!\.py):[\w.]+", name):
        return 'write it like "cleaning:tidy", or "folder.cleaning:tidy", for cleaning.py.'
    match error:
        case ModuleNotFoundError(name=missing) if f"{module}.".startswith(f"{missing}."):
            return f"there is no module {module}. Put it beside this file, or install it."
        case AttributeError(obj=ModuleType() as found, name=missing) if missing == wanted:
            own = [n for n, v in vars(found).items() if getattr(v, "__module__", "") == module]
            return f"{getattr(found, '__file__', module)} has no {wanted}. {choices(wanted, own)}"
    return f"{located(error)}."
