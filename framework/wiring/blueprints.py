"""Validated plans for building components."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import ConfigError, HeadraceError
from .mistakes import located


@dataclass(frozen=True)
class Named:
    """Stands for the database of this name, or for its engine."""

    database: str
    engine: bool = False


@dataclass(frozen=True)
class Service:
    """Stands for the container's one object of this type."""

    type: Any


@dataclass(frozen=True)
class Blueprint:
    """How to build one component. An argument may be, or hold, further blueprints."""

    where: str
    role: type
    type: str
    factory: Callable[..., Any]
    arguments: dict[str, Any]

    def build(self, /, **arguments: Any) -> Any:
        """Make the component, once the container has made its collaborators."""
        if not inspect.isclass(self.factory):
            return FunctionChannel(self.factory, arguments)
        try:
            return self.factory(**arguments)
        except (ValueError, HeadraceError) as error:
            raise ConfigError(f"{self.where}: {error}") from None
        except Exception as error:
            raise ConfigError(f"{self.where}: cannot be built: {located(error)}.") from None

    def walk(self) -> Iterator["Blueprint"]:
        """This blueprint, and all those inside it."""
        yield self
        for argument in self.arguments.values():
            held = list(argument.values()) if isinstance(argument, dict) else argument
            for item in held if isinstance(held, list) else [held]:
                if isinstance(item, Blueprint):
                    yield from item.walk()


class FunctionChannel:
    """A function `f(value, **settings)` as a channel."""

    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        self.__function__, self.__arguments__ = function, settings
        vars(self).update({f"_{name}": value for name, value in settings.items()})  # For `held`.
        vars(self).update(getattr(function, "__dict__", {}))  # Such as `supports_dry_run`.

    def request(self, value: Any, /) -> Any:
        return self.__function__(value, **self.__arguments__)
