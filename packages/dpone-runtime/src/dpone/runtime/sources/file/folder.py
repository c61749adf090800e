"""Files on this machine, under one root."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, cast

import pyarrow as pa

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.sources.file.files import File
from dpone.runtime.sources.file.pattern import Pattern

# Some file systems keep times this coarse, so a second write may leave the same stamp.
_TICK_NANOSECONDS = 2 * 10**9


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self.place, self.root = str(self._root), PurePosixPath(self._root.as_posix())
        if not self._root.is_dir():
            raise _unavailable(f"The file_root {root} is not a folder.")

    def file(self, name: str) -> File | None:
        self._confine(name)
        return self._stat(name)

    def find(self, pattern: Pattern) -> list[File]:
        self._confine(pattern.folder)
        try:
            return list(self._walk(pattern, pattern.folder))
        except OSError as error:
            raise _unavailable(f"Cannot list {error.filename}: {error.strerror}.") from None

    def some_names(self, folder: PurePosixPath) -> list[str]:
        with suppress(OSError):
            return [path.name for path in Path(folder).iterdir()]
        return []

    def open(self, file: File, *, in_order: bool) -> AbstractContextManager[IO[bytes]]:
        if file.key.lower().endswith(".zip"):
            # In an empty archive zipfile seeks before the start, and needs Python's error for it.
            return (self._root / file.key).open("rb")
        return cast(IO[bytes], pa.OSFile(bytes(self._root / file.key)))

    def fetching(self, files: Sequence[File]) -> Iterator[File]:
        return iter(files)

    def checksum(self, file: File) -> str:
        if self._stat(file.key) is None:
            raise file.changed()
        with file.reading(), (self._root / file.key).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:32]

    def check_unchanged(self, file: File) -> None:
        if not (now := self._stat(file.key)) or now.version != file.version:
            raise file.changed()

    def _walk(self, pattern: Pattern, folder: str) -> Iterator[File]:
        try:
            entries = list(os.scandir(self._root / folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            name, is_folder = f"{folder}/{entry.name}".lstrip("/"), entry.is_dir()
            if not (pattern.reaches(name) if is_folder else pattern.matches(name)):
                continue
            if entry.is_symlink() and (is_folder or pattern.wants(name)):
                leads_to = self._confine(name)
                if (self._root / folder).resolve().is_relative_to(leads_to):
                    continue  # A link to a folder above it would give each file many times.
            if is_folder:
                yield from self._walk(pattern, name)
            elif file := self._stat(name):
                yield file
            elif pattern.wants(name) and os.path.lexists(entry.path):
                raise _unavailable(f"{entry.path} is not a file that can be read.")

    def _stat(self, name: str) -> File | None:
        try:
            found = os.stat(f"{self.place}/{name}")  # noqa: PTH116
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        version = f"{found.st_ino:x}-{found.st_size:x}-{found.st_mtime_ns:x}-{found.st_ctime_ns:x}"
        settled = time.time_ns() - found.st_ctime_ns > _TICK_NANOSECONDS
        return File(self, name, found.st_size, version, found.st_mtime_ns, settled)

    def _confine(self, name: str) -> Path:
        path = self._root / name
        # A loop of links or an impossible name leads to no file, which is reported as such.
        with suppress(OSError, RuntimeError, ValueError):
            path = path.resolve()
        if not path.is_relative_to(self._root):
            raise failure(
                "DPONE_FILE_OUTSIDE_ROOT",
                f"{name} lies outside {self._root}.",
                "Move the file there, or set file_root in the environment to a folder that holds"
                " it.",
                stage="read",
                exit_code=Exit.SAFETY,
                path=name,
            )
        return path


def _unavailable(message: str) -> DponeError:
    fix = "Check that it is mounted and that this user may read it, or correct file_root."
    return failure("DPONE_FILE_ROOT_UNAVAILABLE", message, fix, stage="read", exit_code=Exit.LIVE)
