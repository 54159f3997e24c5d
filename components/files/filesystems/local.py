"""A folder of this machine, a mounted share, or on Windows a UNC path."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_IWUSR
from typing import IO

from .filesystem import HierarchicalFileSystem

_ACL = "system.posix_acl_access"
_FSTAB = Path("/etc/fstab")


class LocalFileSystem(HierarchicalFileSystem):
    def exists(self, path: str) -> bool:
        return Path(path).exists()

    def has_folder(self, path: str) -> bool:
        """A share that is not mounted leaves an empty folder of this machine in its place."""
        folder = Path(path).resolve()
        return folder.is_dir() and all(p.is_mount() for p in _shares() if folder.is_relative_to(p))

    def listdir(self, folder: str) -> list[str]:
        return [entry.name for entry in Path(folder).iterdir()]

    def reading(self, path: str) -> IO[bytes]:
        return Path(path).open("rb")

    def stat(self, path: str) -> tuple[int, float]:
        return (found := Path(path).stat()).st_size, found.st_mtime

    def writers(self, path: str) -> set[int]:
        """Only Linux tells, and only of the processes that we may inspect."""
        file, found = os.path.realpath(path), set()
        for handles in Path("/proc").glob("[0-9]*/fd"):
            with suppress(OSError):
                for handle in handles.iterdir():
                    with suppress(OSError):
                        if str(handle.readlink()) == file and handle.lstat().st_mode & S_IWUSR:
                            found.add(int(handles.parent.name))
        return found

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
            yield file
            file.flush()
            os.fsync(file.fileno())

    def replace(self, source: str, target: str) -> None:
        Path(source).replace(target)

    def remove(self, path: str) -> None:
        Path(path).unlink()

    def make_folder(self, path: str) -> None:
        Path(path).mkdir(exist_ok=True)


def _shares() -> list[Path]:
    """Return the folders on which this machine is set up to mount network shares."""
    with suppress(OSError):
        lines = _FSTAB.read_text(errors="replace")
        found = re.findall(r"^[^#\s]\S*\s+(/\S*)\s+(?:cifs|smb|nfs|davfs|fuse\.)", lines, re.M)
        return [Path(folder.replace(r"\040", " ")) for folder in found]
    return []
