"""Fills the placeholders of a config from the environment."""

import os
import re
from typing import Any
from urllib.parse import quote

from ..secrets import Secrets
from .mistakes import Mistakes

# The last branch catches whatever only looks like a placeholder.
_PLACEHOLDER = re.compile(r"\$\$\{|\$\{(?P<name>\w+)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\}|\$\{")
_SYNTAX = "write a variable as ${NAME} or ${NAME:-default}, and a plain ${ as $${."


def expand(document: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    """Replace each ${NAME} and ${NAME:-default}, and tell `secrets` of those in the result."""
    mistakes = Mistakes()

    def expanded(value: Any, where: str) -> Any:
        if type(value) is dict:
            places = {key: f"{where}.{key}".lstrip(".") for key in value}
            return {expanded(key, where): expanded(value[key], places[key]) for key in value}
        if type(value) is list:
            return [expanded(item, f"{where}[{n}]") for n, item in enumerate(value)]
        if type(value) is str:
            return _PLACEHOLDER.sub(lambda found: _filled(found, where, secrets, mistakes), value)
        return value

    document = expanded(document, "")
    secrets.find_all("", document)
    mistakes.tell()
    return document


def _filled(found: re.Match[str], where: str, secrets: Secrets, mistakes: Mistakes) -> str:
    name, default = found["name"], found["default"]
    if found[0] == "$${":
        return "${"
    if not name:
        mistakes.append(f"{where}: {_SYNTAX}")
        return ""
    text = os.environ.get(name) if default is None else os.environ.get(name) or default
    if text is None:
        mistakes.append(f"{where}: the environment variable {name} is not set.")
        return ""
    secrets.find(name, text)
    if len(text) >= 6 and text != default:  # Any may be a secret; its name keeps messages useful.
        secrets.add(text, mask=f"${{{name}}}")
    before, after = found.string[: found.start()], found.string[found.end() :]
    in_login = re.match(r"[\w+]+://[^/]*$", before) and re.match(r"[^/]*@", after)
    in_query = re.match(r"[\w+]+://.*\?.*=$", before)
    return quote(text, safe="") if in_login or in_query else text
