"""Finds the user's service that an annotation asks for."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..errors import ConfigError


def providing(types: Mapping[Any, Any], annotation: Any) -> list[Any]:
    """Return the keys of the services of exactly this type, or else of those derived from it."""
    exact = [key for key, own in types.items() if own is annotation]
    return exact or [key for key, own in types.items() if is_a(own, annotation)]


def is_a(own: Any, annotation: Any) -> bool:
    """Unlike `issubclass`, it takes any annotation, and nothing is merely an `object`."""
    return own is annotation or annotation in getattr(own, "__mro__", ())[:-1]


class Services(Mapping[Any, object]):
    """An app's services by type. Each is built when it is first asked for."""

    def __init__(self, types: Mapping[Any, Any], get: Callable[[Any], object]) -> None:
        self._types, self._get = types, get

    def __getitem__(self, annotation: Any) -> object:
        match providing(self._types, annotation):
            case []:
                raise KeyError(annotation)
            case [key]:
                return self._get(key)
            case _:
                raise ConfigError(f"Several services are a {annotation.__name__}. Pass one.")

    def __iter__(self) -> Iterator[Any]:
        return iter(self._types.values())

    def __len__(self) -> int:
        return len(self._types)
