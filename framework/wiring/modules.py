"""Lets a config name the modules beside it, though Python has one namespace for all of them."""

import filecmp
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from ..errors import ConfigError

_seen: set[str] = set()
_in_use: list[str] = []


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Have this folder's modules take the place of their namesakes beside earlier configs.

    That is refused while such a config is still open, as its code may yet import them.
    """
    here = str(folder)
    for name, other, file in _imported_from(_seen - {here}):
        if (folder / file).is_file():
            if other in _in_use and not filecmp.cmp(folder / file, Path(other, file), False):
                raise ConfigError(
                    f"the module {name} is in use from {other}, and differs from the one here. "
                    "Rename one of them, or close the other config first."
                )
            _forget(name)
    sys.path[:] = [here, *(entry for entry in sys.path if entry != here)]
    _seen.add(here)
    _in_use.append(here)
    try:
        yield
    finally:
        _in_use.remove(here)


def _imported_from(folders: set[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each such module's name, its folder, and its file within that."""
    for name, module in list(sys.modules.items()) if folders else ():
        path = str(vars(module).get("__file__")) if type(module) is ModuleType else ""
        stem = name.replace(".", os.sep)
        for file in f"{stem}.py", f"{stem}{os.sep}__init__.py":
            if (folder := path.removesuffix(os.sep + file)) in folders:
                yield name, folder, file


def _forget(name: str) -> None:
    """With its whole package, which holds it as an attribute."""
    package = name.partition(".")[0]
    for known in [known for known in sys.modules if known.partition(".")[0] == package]:
        del sys.modules[known]
