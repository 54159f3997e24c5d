"""What a component asks for.

The constructor's signature is the only declaration. By its annotation, each parameter is
- a component (a role; optional; a sequence of them; a mapping of them, by their `name`),
- a database (`Database` or SQLAlchemy's `Engine`), which the config names,
- a service: the `Clock`, say, or a class of the user's that no config could spell out, or
- a setting, which pydantic validates.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, is_dataclass
from enum import Enum, auto
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model
from pydantic.errors import PydanticSchemaGenerationError
from sqlalchemy import Engine

from ..channel import CommunicationChannel
from ..clock import Clock
from ..secrets import Secrets
from ..settings import Folder
from ..store import JobName, JobStore
from .blueprints import is_database, name_of

BUILT_IN_SERVICES = Clock, Folder, JobName, JobStore, Secrets


class Need(Enum):
    SETTING = auto()
    COMPONENT = auto()
    SEQUENCE = auto()
    MAPPING = auto()
    DATABASE = auto()
    SERVICE = auto()


@dataclass(frozen=True)
class Parameter:
    name: str
    need: Need
    annotation: Any
    """Without its `| None`. Of a sequence or mapping of components, their role."""
    declared: inspect.Parameter

    @property
    def required(self) -> bool:
        return self.declared.default is self.declared.empty


_PREFIX = "setting_"
"""For the model's fields, so that a setting can be called `schema`, which BaseModel has taken."""
_WRITTEN_AS = {
    Need.COMPONENT: Any,
    Need.SEQUENCE: list | None,
    Need.MAPPING: list | None,
    Need.DATABASE: str | None,
}


@cache
def parameters_of(factory: Callable[..., Any], makes: bool) -> dict[str, Parameter]:
    """A function's first parameter takes the request's value, unless it `makes` the object."""
    declared = list(inspect.signature(factory, eval_str=True).parameters.values())
    return {
        each.name: Parameter(each.name, *_classify(_annotation(each)), each)
        for each in (declared if makes or inspect.isclass(factory) else declared[1:])
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def settings_model(
    factory: Callable[..., Any], makes: bool = False, without: Collection[str] = ()
) -> type[BaseModel]:
    """Return the model of the table that configures a component. It has no keys for services."""
    parameters = parameters_of(factory, makes).values()
    keys = (each for each in parameters if each.need is not Need.SERVICE)
    return _model(factory, tuple(each.name for each in keys if each.name not in without))


def values_of(validated: BaseModel) -> dict[str, Any]:
    """Return the settings in such a model, by the names of the parameters."""
    own = {field.removeprefix(_PREFIX): value for field, value in vars(validated).items()}
    return own | (validated.model_extra or {})


@cache
def _model(factory: Callable[..., Any], keys: tuple[str, ...]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        _PREFIX + name: (
            _WRITTEN_AS.get(parameter.need, _annotation(parameter.declared)),
            Field(... if parameter.required else parameter.declared.default, alias=name),
        )
        for name, parameter in parameters_of(factory, True).items()
        if name in keys
    }
    declared = inspect.signature(factory).parameters.values()
    takes_any = any(each.kind is each.VAR_KEYWORD for each in declared)
    config = ConfigDict(extra="allow" if takes_any else "forbid", arbitrary_types_allowed=True)
    return create_model(name_of(factory), __config__=config, **fields)


def _annotation(parameter: inspect.Parameter) -> Any:
    return Any if parameter.annotation is parameter.empty else parameter.annotation


def _classify(annotation: Any) -> tuple[Need, Any]:
    origin, inner = get_origin(annotation), [a for a in get_args(annotation) if a is not NoneType]
    if origin in (Union, UnionType) and len(inner) == 1:
        return _classify(inner[0])
    if any(annotation is service for service in BUILT_IN_SERVICES):
        return Need.SERVICE, annotation
    if _is_role(annotation):
        return Need.COMPONENT, annotation
    if inspect.isclass(origin) and inner and _is_role(inner[-1]):
        by_name = issubclass(cast(type, origin), Mapping)
        return Need.MAPPING if by_name else Need.SEQUENCE, inner[-1]
    if annotation is Engine or is_database(annotation):
        return Need.DATABASE, annotation
    return Need.SERVICE if _is_no_value(annotation) else Need.SETTING, annotation


def _is_role(annotation: Any) -> bool:
    return CommunicationChannel in getattr(annotation, "__mro__", ())


def _is_no_value(annotation: Any) -> bool:
    """Whether it is a class that pydantic cannot make of a config's values."""
    if not inspect.isclass(annotation) or annotation.__module__ == "builtins":
        return False
    if is_dataclass(annotation) or issubclass(annotation, BaseModel):
        return False
    try:
        TypeAdapter(annotation)
    except PydanticSchemaGenerationError:
        return True
    return False
