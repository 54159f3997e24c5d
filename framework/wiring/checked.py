"""Has a component that is built by hand check its settings, as the config does."""

import inspect
from functools import wraps
from os import PathLike, fspath
from typing import Any, TypeVar

from sqlalchemy import Engine

from ..errors import ConfigError
from .blueprints import FunctionChannel
from .mistakes import validate
from .needs import Need, Parameter, parameters_of, settings_model, values_of

T = TypeVar("T", bound=type)


def checked(cls: T) -> T:
    """A class decorator: the constructor gets its arguments validated by their annotations.

    So it takes all that a config can say, such as "15m" for a `Duration` or a dict for `Settings`,
    and a mistake raises `ConfigError`. A validator must accept its own result.
    """
    construct: Any = cls.__init__

    @wraps(construct)
    def init(self: Any, /, *positional: Any, **named: Any) -> None:
        names = list(parameters_of(cls, False))
        if len(positional) > len(names):
            raise TypeError(f"{cls.__name__}() takes at most {len(names)} arguments")
        arguments = _validated(cls, dict(**dict(zip(names, positional, strict=False)), **named))
        construct(self, **arguments)
        vars(self)["__arguments__"] = arguments

    cls.__init__ = init
    return cls


def _validated(cls: type, given: dict[str, Any]) -> dict[str, Any]:
    parameters, settings, collaborators = parameters_of(cls, False), {}, {}
    for name, value in given.items():
        parameter = parameters.get(name)
        if parameter and parameter.need is not Need.SETTING:
            collaborators[name] = _collaborator(parameter, value, f"{cls.__name__}.{name}")
        elif parameter and parameter.annotation is str and isinstance(value, PathLike):
            settings[name] = fspath(value)
        else:
            settings[name] = value
    present = {name: None for name in collaborators if parameters[name].need is not Need.SERVICE}
    values = values_of(validate(settings_model(cls), settings | present, cls.__name__))
    return {name: values[name] for name in settings} | collaborators


def _collaborator(parameter: Parameter, value: Any, where: str) -> Any:
    need, annotation = parameter.need, parameter.annotation
    match need, value:
        case Need.SERVICE, _:
            return value
        case _, None if not parameter.required:
            return None
        case Need.DATABASE, _:
            if isinstance(value, str | None) or isinstance(value, Engine) != (annotation is Engine):
                wanted = "an Engine" if annotation is Engine else "SqlDatabase(url_or_engine)"
                raise ConfigError(f"{where}: give {wanted}.")
            return value
        case Need.COMPONENT, _:
            return _component(value, where)
        case Need.SEQUENCE, list() | tuple():
            return [_component(item, f"{where}[{n}]") for n, item in enumerate(value)]
        case Need.MAPPING, {}:
            return {name: _component(item, f"{where}[{name}]") for name, item in value.items()}
    raise ConfigError(f"{where}: give a {'list' if need is Need.SEQUENCE else 'dict by name'}.")


def _component(value: Any, where: str) -> Any:
    if inspect.isclass(value):
        raise ConfigError(f"{where}: give an object, not its class: {value.__name__}(...).")
    if hasattr(value, "request"):
        return value
    if not callable(value):
        raise ConfigError(f"{where}: give a function, or an object with a request method.")
    return FunctionChannel(value, {})
