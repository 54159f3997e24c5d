"""Learns from a component that was built by hand what a config would have told."""

from typing import Any

from ..capabilities import held, is_component
from ..retry import Retry
from ..secrets import Secrets
from .blueprints import Blueprint, DatabaseRef, FunctionChannel, is_database, name_of


def describe(component: object, where: str, secrets: Secrets) -> Blueprint:
    """Return its blueprint, and tell `secrets` of its own. Only a `checked` one has settings."""
    within: list[int] = []

    def described(value: Any, where: str) -> Any:
        if is_database(type(value)):
            secrets.find(where, value.url.render_as_string(hide_password=False))
            return DatabaseRef(value.name, address=value.address)
        if isinstance(value, dict):
            return {key: described(item, f"{where}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [described(item, f"{where}[{n}]") for n, item in enumerate(value)]
        if not is_component(value) or id(value) in within:
            secrets.find_all(where, value)
            return value
        within.append(id(value))
        arguments = described(getattr(value, "__arguments__", None) or held(value), where)
        within.pop()
        factory = value.function if isinstance(value, FunctionChannel) else type(value)
        role = Retry if isinstance(value, Retry) else object
        return Blueprint(where, role, name_of(factory), factory, arguments)

    return described(component, where)
