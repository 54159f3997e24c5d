"""headrace components [NAME]"""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from ...framework import ConfigError
from ...framework.errors import choices
from ...framework.wiring import reference
from .invocation import Invocation

_SECTIONS = {
    "[headrace]": "General",
    "[scheduler]": "SchedulerSettings",
    "[jobs.NAME]": "JobSettings",
}
_WORDS = {"string": "text", "object": "table", "password": "secret", "zoneinfo": "time zone"}
_INTRODUCTION = """\
# Configuration reference

`headrace components --markdown` prints this page from the code. [Concepts](concepts.md) explains
the file as a whole. Besides the sections below there is `[databases]`, with a URL for each name,
and [`[services]`](components.md#services).
"""


def main(call: Invocation) -> int:
    definitions, wanted = reference.schema()["$defs"], call.arguments.name
    every = list(reference.components())
    chosen = [one for one in every if wanted in (None, one.name, *one.name.split("."))]
    if not chosen:
        valid = choices(str(wanted), (one.name for one in every))
        raise ConfigError(f"No component is called {wanted}. {valid}")
    if call.arguments.markdown:
        call.say(_INTRODUCTION)
        for title, name in _SECTIONS.items():
            call.say(_markdown(f"`{title}`", "", _settings(definitions[name], definitions)))
    for one in chosen:
        settings = _settings(definitions.get(one.name, {}), definitions)
        if call.arguments.markdown:
            call.say(_markdown(one.name, one.about, settings))
            continue
        call.say(f"{one.name} ({one.package})\n{textwrap.indent(one.about, '  ')}\n")
        for name, kind, default, about in settings:
            call.say(
                f"    {name}: {kind}"
                + {"": "", "required": ", required"}.get(default, f" = {default}")
            )
            if about:
                call.say(textwrap.indent(textwrap.fill(about, 88), " " * 8))
        call.say()
    return 0


def _markdown(title: str, about: str, settings: Iterator[tuple[str, str, str, str]]) -> str:
    rows = (
        (f"`{name}`", kind, default if default in ("", "required") else f"`{default}`", text)
        for name, kind, default, text in settings
    )
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    table = "\n".join(["| Key | Type | Default | Meaning |", "|---|---|---|---|", *lines, ""])
    return "\n\n".join(filter(None, [f"## {title}", about, table]))


def _settings(
    model: dict[str, Any], definitions: dict[str, Any], prefix: str = ""
) -> Iterator[tuple[str, str, str, str]]:
    """Each key's name, type, default and meaning, followed by the keys of a table under it."""
    for name, setting in model.get("properties", {}).items():
        if setting is True:
            continue
        default = setting.get("default", "")
        default = "" if default in ("", [], {}) else json.dumps(default, ensure_ascii=False)
        default = "required" if name in model.get("required", ()) else default
        about = setting.get("description", "")
        if prefix and name == "type":  # It chooses among several kinds of table.
            default, about = "", about or "Chooses this kind, with the keys that follow, if any."
        yield prefix + name, _kind(setting, definitions), default, about
        for inner in _tables(setting, definitions):
            yield from _settings(inner, definitions, f"{prefix}{name}.")


def _tables(setting: Any, definitions: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "$ref" in setting and "title" in (target := definitions[setting["$ref"].split("/")[-1]]):
        yield target
    for inner in (setting.get("items"), setting.get("additionalProperties"), *_options(setting)):
        yield from _tables(inner, definitions) if isinstance(inner, dict) else ()


def _options(setting: dict[str, Any]) -> list[dict[str, Any]]:
    return setting.get("anyOf") or setting.get("oneOf") or []


def _kind(setting: dict[str, Any], definitions: dict[str, Any]) -> str:
    if "$ref" in setting:
        target = definitions[name := setting["$ref"].split("/")[-1]]
        return _kind(target, definitions) if "title" in target else name.replace("_", " ")
    if "enum" in setting or "const" in setting:
        return ", ".join(map(json.dumps, setting.get("enum") or [setting["const"]]))
    if options := _options(setting):
        return " or ".join(dict.fromkeys(_kind(option, definitions) for option in options))
    if setting.get("items"):
        return f"list of {_kind(setting['items'], definitions)}"
    word = str(setting.get("format") or setting.get("type", "any"))
    return _WORDS.get(word, word)
