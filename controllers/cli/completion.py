"""Shell completion, which also offers the config's jobs."""

import tomllib
from argparse import Action, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from argcomplete import autocomplete
from argcomplete.completers import FilesCompleter


def complete(parser: ArgumentParser) -> None:
    """Reply to the shell, and end the process."""
    completer: Any = _values
    autocomplete(parser, always_complete_options=False, default_completer=completer)


def _values(action: Action, parsed_args: Namespace, prefix: str, **_: object) -> list[str]:
    if action.type is Path:
        return list(FilesCompleter()(prefix))
    with suppress(OSError, ValueError):  # The file is only parsed: nothing in it is run.
        if action.dest == "job":
            config = getattr(parsed_args, "config", Path("headrace.toml"))
            return list(tomllib.loads(config.read_text(encoding="utf-8-sig")).get("jobs", ()))
    return []
