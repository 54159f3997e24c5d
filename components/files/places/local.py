"""A folder of this machine, a mounted share, or on Windows a UNC path."""

import os
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import IO

from ...prefetch import in_background
from .place import Folders

_ACL = "system.posix_acl_access"


class Local(Folders):
    def exists(self, path: str) -> bool:
        return Path(path).exists()

    def has_folder(self, path: str) -> bool:
        return Path(path).is_dir()

    def names(self, folder: str) -> list[str]:
        return [entry.name for entry in Path(folder).iterdir()]

    def reading(self, path: str) -> IO[bytes]:
        return Path(path).open("rb")

    @contextmanager
    def writing(self, path: str, like: str) -> Iterator[IO[bytes]]:
        with Path(path).open("xb") as file:
            with suppress(OSError):  # There may be no old file, and some shares have no modes.
                shutil.copymode(like, path)
                if sys.platform != "win32":
                    os.chown(path, -1, Path(like).stat().st_gid)
            if sys.platform == "linux":
                with suppress(OSError):  # Most files have none.
                    os.setxattr(path, _ACL, os.getxattr(like, _ACL))
            with _syncing(file):
                yield file
            file.flush()
            os.fsync(file.fileno())

    def replace(self, source: str, target: str) -> None:
        Path(source).replace(target)

    def remove(self, path: str) -> None:
        Path(path).unlink()

    def make_folder(self, path: str) -> None:
        Path(path).mkdir(exist_ok=True)


@contextmanager
def _syncing(file: IO[bytes]) -> Iterator[None]:
    """Has the disk work while the file is being made, so that the last sync finds little to do."""
    done = Event()

    def sync() -> None:
        while not done.wait(0.2):
            os.fsync(file.fileno())

    synced = in_background(sync)
    try:
        yield
    finally:
        done.set()
        wait([synced])
    synced.result()  # The system may report a failed write only once.
