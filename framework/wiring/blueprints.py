"""Validated plans for building components."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..database import Database
from ..errors import ConfigError, HeadraceError
from .mistakes import located


class Job:
    """A job that is wired in Python: a function that makes its controller, anew for each run.

    The function's parameters ask for databases and services, as a constructor's do. The
    `settings` are the keys of a table under [jobs], such as `every`.
    """

    def __init__(self, make: Callable[..., Any], /, **settings: Any) -> None:
        if not callable(make):
            raise ConfigError(
                "Give Job a function that makes the controller: Job(lambda: ImportController(...))."
            )
        self.make, self.settings = make, settings


@dataclass(frozen=True)
class DatabaseRef:
    """Stands for the database of this name, or for its engine."""

    name: str
    engine: bool = False
    address: str = ""
    """Of one that was made by hand, and so is not the app's."""


@dataclass(frozen=True)
class ServiceRef:
    """Stands for a built-in service, by its type, or for one of the user's, by its name."""

    key: Any


@dataclass(frozen=True)
class Blueprint:
    """How to build one component. An argument may be, or hold, further blueprints."""

    where: str
    role: Any
    type: str
    factory: Callable[..., Any]
    arguments: dict[str, Any]
    makes: bool = False
    """The factory is a function that returns the object, rather than one that does its work."""

    def build(self, /, **arguments: Any) -> Any:
        """Make the component, once the container has made its collaborators."""
        if not self.makes and not inspect.isclass(self.factory):
            return FunctionChannel(self.factory, arguments)
        try:
            return self.factory(**arguments)
        except (ValueError, HeadraceError) as error:
            raise ConfigError(f"{self.where}: {error}") from None
        except Exception as error:
            raise ConfigError(f"{self.where}: cannot be built: {located(error)}.") from None

    def walk(self) -> Iterator["Blueprint"]:
        """Yield this blueprint, and all those inside it."""
        yield self
        for argument in self.arguments.values():
            inner = list(argument.values()) if isinstance(argument, dict) else argument
            for item in inner if isinstance(inner, list) else [inner]:
                if isinstance(item, Blueprint):
                    yield from item.walk()


class FunctionChannel:
    """A function `f(value, **settings)` as a channel."""

    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        vars(self).update({f"_{name}": value for name, value in settings.items()})  # For `held`.
        vars(self).update(getattr(function, "__dict__", {}))  # Such as `supports_dry_run`.
        self.function, self.__arguments__ = function, settings

    def request(self, value: Any, /) -> Any:
        return self.function(value, **self.__arguments__)


def name_of(factory: object) -> str:
    return getattr(factory, "__name__", type(factory).__name__)


def is_database(annotation: Any) -> bool:
    return Database in getattr(annotation, "__mro__", ())
