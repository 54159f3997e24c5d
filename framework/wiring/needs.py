"""What a component asks for.

The constructor's signature is the only declaration. By its annotation, each parameter is
- a component (a role; optional; a sequence of them; a mapping of them, by their `name`),
- a database (`Database` or SQLAlchemy's `Engine`), which the config names,
- a service that the container has, such as the `Clock`, or
- a setting, which pydantic validates.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, create_model
from sqlalchemy import Engine

from ..channel import CommunicationChannel
from ..clock import Clock
from ..database import Database
from ..quality import Journal
from ..secrets import Secrets
from ..settings import Folder
from ..store import JobName, JobStore

SERVICES = Clock, Folder, JobName, JobStore, Journal, Secrets
"""What a constructor gets by naming its type alone."""


class Need(Enum):
    SETTING = auto()
    COMPONENT = auto()
    SEQUENCE = auto()
    MAPPING = auto()
    DATABASE = auto()
    SERVICE = auto()


@dataclass(frozen=True)
class Needs:
    """What a constructor asks for, and the model of the table that configures it."""

    parameters: dict[str, tuple[Need, Any]]
    model: type[BaseModel]
    signature: inspect.Signature

    def has_key(self, name: str) -> bool:
        return _PREFIX + name in self.model.model_fields

    def is_required(self, name: str) -> bool:
        return self.model.model_fields[_PREFIX + name].is_required()

    def values(self, validated: BaseModel) -> dict[str, Any]:
        """By the names of the parameters."""
        own = {field.removeprefix(_PREFIX): value for field, value in vars(validated).items()}
        return own | (validated.model_extra or {})


_PREFIX = "setting_"
"""For the model's fields, so that a setting can be called `schema`, which BaseModel has taken."""
_WRITTEN_AS = {
    Need.COMPONENT: Any,
    Need.SEQUENCE: list | None,
    Need.MAPPING: list | None,
    Need.DATABASE: str | None,
}


@cache
def needs_of(factory: Callable[..., Any]) -> Needs:
    signature = inspect.signature(factory, eval_str=True)
    declared = list(signature.parameters.values())
    parameters: dict[str, tuple[Need, Any]] = {}
    fields: dict[str, Any] = {}
    for parameter in declared if inspect.isclass(factory) else declared[1:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        kind, _ = parameters[parameter.name] = _classify(annotation)
        if kind is not Need.SERVICE:
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[_PREFIX + parameter.name] = (
                _WRITTEN_AS.get(kind, annotation),
                Field(default, alias=parameter.name),
            )
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)
    config = ConfigDict(extra="allow" if takes_any else "forbid", arbitrary_types_allowed=True)
    return Needs(parameters, create_model(factory.__name__, __config__=config, **fields), signature)


def _classify(annotation: Any) -> tuple[Need, Any]:
    origin, inner = get_origin(annotation), [a for a in get_args(annotation) if a is not NoneType]
    if origin in (Union, UnionType) and len(inner) == 1:
        return _classify(inner[0])
    if any(annotation is service for service in SERVICES):
        return Need.SERVICE, annotation
    if _is_role(annotation):
        return Need.COMPONENT, annotation
    if inspect.isclass(origin) and inner and _is_role(inner[-1]):
        by_name = issubclass(cast(type, origin), Mapping)
        return Need.MAPPING if by_name else Need.SEQUENCE, inner[-1]
    if annotation is Engine or Database in getattr(annotation, "__mro__", ()):
        return Need.DATABASE, annotation
    return Need.SETTING, annotation


def _is_role(annotation: Any) -> bool:
    return CommunicationChannel in getattr(annotation, "__mro__", ())
