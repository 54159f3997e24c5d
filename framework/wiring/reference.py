"""Describes the installed components and their settings, from the code itself."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from datetime import timedelta
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from .. import Controller, Notifier, QualityTask, Reader, Retry, Step, Transform, Writer
from ..schedules import spell
from .config import Config, JobSettings
from .fit import misfit
from .needs import Need, parameters_of, settings_model
from .registry import installed, role_name

ROLES = Controller, Reader, Transform, Writer, Retry, QualityTask, Step, Notifier


@dataclass(frozen=True)
class Installed:
    role: type
    type: str
    package: str
    factory: Callable[..., Any] | None
    about: str
    """Its docstring, or why it cannot be loaded."""

    @property
    def name(self) -> str:
        return f"{role_name(self.role)}.{self.type}"


def components() -> Iterator[Installed]:
    for role in ROLES:
        for name, point in sorted(installed(role).items()):
            package = point.dist.name if point.dist else ""
            try:
                factory = point.load()
                if not misfit(role, factory):
                    yield Installed(role, name, package, factory, inspect.getdoc(factory) or "")
            except Exception as error:
                yield Installed(role, name, package, None, f"Cannot be loaded: {error}")


def schema() -> dict[str, Any]:
    """A JSON Schema of the config. `$defs` has each role, and each component as "role.type"."""
    document = Config.model_json_schema(schema_generator=_Generator)
    definitions = document["$defs"]
    job = definitions.pop(JobSettings.__name__)
    roles = {role: _role() for role in ROLES}
    for component in components():
        if component.factory:
            own = definitions[component.name] = _settings(component, definitions)
            if component.role is Controller:
                own["properties"] = dict.fromkeys(job["properties"], True) | own["properties"]
            choice = roles[component.role]
            choice["properties"]["type"]["anyOf"][0]["enum"].append(component.type)
            chosen = {"properties": {"type": {"const": component.type}}, "required": ["type"]}
            choice["allOf"].append({"if": chosen, "then": _link(component.name)})
    definitions |= {role_name(role): choice for role, choice in roles.items()}
    definitions[JobSettings.__name__] = job | {"allOf": [_link(role_name(Controller))]}
    definitions["General"]["properties"]["notifiers"]["items"] = _link(role_name(Notifier))
    return {"$schema": _Generator.schema_dialect, **document, "title": "headrace.toml"}


def _role() -> dict[str, Any]:
    type = {"anyOf": [{"enum": []}, {"type": "string", "pattern": ":"}]}
    return {"type": "object", "required": ["type"], "properties": {"type": type}, "allOf": [True]}


def _link(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def _settings(component: Installed, definitions: dict[str, Any]) -> dict[str, Any]:
    assert component.factory
    parameters, described = parameters_of(component.factory, False), _texts(component.factory)
    own = settings_model(component.factory).model_json_schema(schema_generator=_Generator)
    for name, nested in own.pop("$defs", {}).items():
        # Two components may each have a model of one name.
        while definitions.setdefault(name, nested) != nested:
            own = ast.literal_eval(repr(own).replace(f"/$defs/{name}'", f"/$defs/{name}_'"))
            name += "_"
    for name, setting in own["properties"].items():
        need, role = parameters[name].need, parameters[name].annotation
        if need is Need.COMPONENT:
            setting |= _link(role_name(role)) if role in ROLES else {}
        elif need in (Need.SEQUENCE, Need.MAPPING) and role in ROLES:
            setting["items"] = _link(role_name(role))
        elif need is Need.DATABASE:
            setting["format"] = "database"
        setting |= {"description": described[name]} if name in described else {}
    own["properties"] = {"type": True, "name": True} | own["properties"]
    return own | {"title": component.name, "description": component.about}


def _texts(owner: Any) -> dict[str, str]:
    """Each setting's description: its attribute's docstring, or its line in the constructor's."""
    found = {}
    for ancestor in reversed(getattr(owner, "__mro__", ())):
        if ancestor is not BaseModel and (
            is_dataclass(ancestor) or issubclass(ancestor, BaseModel)
        ):
            with suppress(OSError, TypeError):  # Without its source, it goes undescribed.
                tree: Any = ast.parse(textwrap.dedent(inspect.getsource(ancestor))).body[0]
                for field, after in pairwise(tree.body):
                    match field, after:
                        case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                            found[name] = text
    own = inspect.getdoc(owner.__init__ if inspect.isclass(owner) else owner) or ""
    found |= dict(re.findall(r"^(\w+): (.*(?:\n .*)*)", own, re.MULTILINE))
    return {name: " ".join(text.split()) for name, text in found.items()}


class _Generator(GenerateJsonSchema):
    """For TOML, which has no null, and with the descriptions that the source gives."""

    ignored_warning_kinds = {"non-serializable-default", "skipped-choice"}

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        default = schema.get("default")
        if default is None or isinstance(default, BaseModel):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def encode_default(self, dft: Any) -> Any:
        return spell(dft) if isinstance(dft, timedelta) else super().encode_default(dft)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def time_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string", "format": "time of day"}  # The format "time" wants a zone.

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return self._described(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return self._described(super().dataclass_schema(schema), schema["cls"])

    def _described(self, generated: JsonSchemaValue, model: type) -> JsonSchemaValue:
        for name, text in _texts(model).items():
            generated.get("properties", {}).get(name, {})["description"] = text
        return generated
