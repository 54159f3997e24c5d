"""Turns the addresses on a command line into a config, and spells that out as TOML."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...framework import ConfigError
from ...framework.secrets import Secrets
from ...framework.wiring.variables import expand

_FILE_SCHEMES = "", "smb", "sftp", "s3"
_SQLITE_SUFFIXES = ".db", ".sqlite", ".sqlite3"


@dataclass(frozen=True)
class Endpoint:
    """A database, file or service: the table of its reader or writer, and any database it needs."""

    settings: dict[str, Any]
    databases: dict[str, str] = field(default_factory=dict)


def endpoint(address: str, name: str, options: Sequence[str]) -> Endpoint:
    """`name` is for a database under [databases]. `options` are further settings, as KEY=VALUE."""
    meant = _expanded(address).lower()
    scheme = meant.partition("://")[0] if "://" in meant else ""
    if not scheme and meant.endswith(_SQLITE_SUFFIXES):
        scheme, address = "sqlite", f"sqlite:///{address}"
    if scheme in ("http", "https"):
        found = Endpoint({"type": "http", "url": address})
    elif scheme in _FILE_SCHEMES:
        found = Endpoint({"type": "file", "path": address})
    else:
        found = Endpoint({"type": "sql", "database": name}, {name: address})
    for option in options:
        _set(found.settings, option)
    return found


def source(
    address: str, tables: Sequence[str], key: Sequence[str], options: Sequence[str]
) -> Endpoint:
    found = endpoint(address, "source", options)
    if found.databases and (tables or key):
        named = [{"name": name, "key": list(key)} if key else name for name in tables or ["*"]]
        found.settings["tables"] = named
    elif len(tables) > 1:
        raise ConfigError("A file or service has one table, so give --table once, as its name.")
    else:
        found.settings.update({"table": tables[0]} if tables else {})
        found.settings.update({"key": list(key)} if key else {})
    return found


def job_name(address: str) -> str:
    """Return a name that tells sources apart, as a table belongs to the job that made it."""
    scheme, _, rest = _blanked(_expanded(address)).rpartition("://")
    if scheme in ("", "sqlite"):
        path = Path(rest[1:] if scheme else rest).resolve()
        where = path.parent.name
    else:
        server, _, below = rest.partition("?")[0].rpartition("@")[2].partition("/")
        path, where = Path(below), "" if server in ("localhost", "127.0.0.1") else server
    return "-".join(re.findall(r"\w+", f"{path.stem} {where}"))[:100] or "Copy"


def hint(error: str) -> str:
    """Messages name settings as a config file has them. Return how to give one here."""
    if not re.search(r" = |\b[Ss]et ", error):
        return ""
    return (
        "\n\nHere, a setting follows --reader or --writer: for example --reader footer_rows=1, "
        "or --writer adopt=true."
    )


def toml_lines(table: Mapping[str, Any], secrets: Secrets, variable: str = "") -> Iterator[str]:
    """Yield a line for each key. A secret becomes a variable, named for the keys above it."""
    for key, value in table.items():
        yield f"{_key(key)} = {_value(value, secrets, f'{variable}_{key}')}"


def _value(value: Any, secrets: Secrets, variable: str) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(toml_lines(value, secrets, variable)) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(_value(item, secrets, variable) for item in value) + "]"
    text, name = str(value), re.sub(r"\W+", "_", variable).strip("_").upper()
    if "://" in text:  # Only by its form: the password may be a word that the URL has twice.
        value = _without_secrets(text, name)
    elif "***" in secrets.hide(text) and "${" not in text:
        value = f"${{{name}}}"
    return json.dumps(value, ensure_ascii=False, default=str)


def _without_secrets(url: str, name: str) -> str:
    def variable(found: re.Match[str]) -> str:
        word = re.sub(r"\W", "_", found[1] or "password").upper()
        return found[0].replace("***", f"${{{name}_{word}}}")

    return re.sub(r"(?:([\w.-]+)=|:)\*\*\*", variable, _blanked(url))


def _blanked(url: str) -> str:
    """A shell lets a password have blanks and quotes, which end a URL in any other text."""
    return Secrets().hide(re.sub(r"[\s'\"](?=.*@)", "_", url) if "://" in url else url)


def _expanded(address: str) -> str:
    return expand({"address": address}, Secrets())["address"]


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)


def _set(settings: dict[str, Any], option: str) -> None:
    """The value is read as in a config file. What that would refuse is text."""
    path, equals, text = map(str.strip, option.partition("="))
    if not equals or not path:
        raise ConfigError("Give a setting as KEY=VALUE, such as --writer adopt=true.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    *parents, key = path.split(".")
    for parent in parents:
        if not isinstance(settings := settings.setdefault(parent, {}), dict):
            raise ConfigError(f"{parent} is no table, so it has no key {key}.")
    settings[key] = value
