"""Makes what components report fit to store and show."""

from datetime import datetime
from enum import Enum
from typing import Any, TypeVar

from pydantic import BaseModel

from ...framework.secrets import Secrets

T = TypeVar("T")

MAX_TEXT = 20_000
_HARMLESS = int, float, Enum, datetime


def cleaned(value: T, secrets: Secrets) -> T:
    """A deep copy whose texts have no secrets, are bounded, and hold nothing a database refuses."""
    return _cleaned(value, secrets)


def storable(text: str) -> str:
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 2]} [...] {text[-MAX_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\0")


def _cleaned(value: Any, secrets: Secrets) -> Any:
    # Collections are copied before they are walked, as the run's thread may be adding to them.
    if value is None or isinstance(value, _HARMLESS):
        return value
    if type(value) is str:
        return storable(secrets.hide(value))
    if isinstance(value, (list, tuple, set)):
        return [_cleaned(item, secrets) for item in list(value)]
    if isinstance(value, dict):
        return {_cleaned(k, secrets): _cleaned(v, secrets) for k, v in value.copy().items()}
    if isinstance(value, BaseModel):
        fields = vars(copy := value.model_copy())
        fields.update({name: _cleaned(item, secrets) for name, item in fields.items()})
        return copy
    return storable(secrets.hide(str(value)))
