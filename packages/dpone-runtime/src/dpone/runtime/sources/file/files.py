"""A file in a folder or a bucket, and its bytes."""

import codecs
import errno
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Protocol

import pyarrow as pa

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.files import CODECS, Format, format_of
from dpone.runtime.sources.file.pattern import Pattern

BLOCK_BYTES = 4 << 20
ROW_LIMIT_BYTES = 64 << 20
COLUMN_LIMIT = 10_000

# zipfile raises RuntimeError for a password, and its subclass for a compression that it lacks.
_DAMAGED = (OSError, EOFError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


class Store(Protocol):
    """A folder or a bucket. Names start there, and have forward slashes."""

    place: str
    root: PurePosixPath  # Where its names start, from the top of the disk or the bucket.

    def file(self, name: str) -> "File | None":
        """The file of exactly this name."""

    def find(self, pattern: Pattern) -> list["File"]:
        """All the files that match. It raises rather than give some of them."""

    def some_names(self, folder: PurePosixPath) -> list[str]:
        """A few names in a folder that is written like `root`; none if it cannot be listed."""

    def open(self, file: "File", *, in_order: bool) -> AbstractContextManager[IO[bytes]]:
        """A stream that can seek, though it may be slow to if it was to be read `in_order`."""

    def fetching(self, files: Sequence["File"]) -> Iterator["File"]:
        """The same files. While one is read, the next ones may be on their way."""

    def checksum(self, file: "File") -> str:
        """Equal for two files only if their bytes are."""

    def check_unchanged(self, file: "File") -> None:
        """Raises if what was read may not be the version that was found."""


@dataclass(frozen=True)
class File:
    """A file as it was when found. Any write gives it another `version`, once it has `settled`.

    The `member` of a zip archive is the archive's file, with that name added.
    """

    store: Store
    key: str
    size: int
    version: str
    modified: int
    settled: bool = True
    member: str = ""

    @property
    def name(self) -> str:
        return f"{self.key}/{self.member}" if self.member else self.key

    @property
    def codec(self) -> str | None:
        return CODECS.get(PurePosixPath(self.name).suffix.lower())

    def format(self) -> Format:
        if not (format := format_of(self.name)):
            raise self.error(
                "FORMAT_UNKNOWN",
                "its name does not say which format it has",
                "Set source.options.format to csv, tsv, jsonl, parquet or excel,"
                " or narrow the pattern to leave the file out.",
            )
        return format

    def error(self, code: str, cause: str, fix: str, line: int | None = None) -> DponeError:
        place = f"{self.name}, line {line}" if line else self.name
        message = f"{place}: {cause}."
        return failure(f"DPONE_FILE_{code}", message, fix, stage="read", path=self.name, line=line)

    def changed(self) -> DponeError:
        return failure(
            "DPONE_FILE_CHANGED",
            f"{self.key} changed while it was being read.",
            "Run again. Write a file under another name, and rename it once it is complete.",
            stage="read",
            exit_code=Exit.LIVE,
            retryable=True,
            path=self.key,
        )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Names this file in whatever a library raises about its bytes."""
        try:
            yield
        except (*_DAMAGED, pa.ArrowException) as error:
            raise self.error(
                "UNREADABLE",
                f"cannot be read: {str(error).rstrip('.') if self.size else 'it is empty'}",
                "Check that the file is complete, readable, and of the kind that its name says.",
            ) from None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, decompressed."""
        with self.reading(), ExitStack() as stack:
            stream = stack.enter_context(self.store.open(self, in_order=True))
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(self.member))
            if self.codec == "xz":
                stream = stack.enter_context(lzma.open(stream))
            elif self.codec:
                stream = stack.enter_context(pa.CompressedInputStream(stream, self.codec))
            yield stream

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """For a format that is read from its end, which a compressed stream cannot do."""
        with self.reading(), ExitStack() as stack:
            if not (self.codec or self.member):
                yield stack.enter_context(self.store.open(self, in_order=False))
                return
            with self.open() as packed, self._needing_space():
                copy = stack.enter_context(tempfile.TemporaryFile(buffering=0))
                while block := packed.read(BLOCK_BYTES):
                    while block:  # A disk that is filling up takes a part.
                        block = block[copy.write(block) :]
            copy.seek(0)
            yield copy

    @contextmanager
    def _needing_space(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise failure(
                "DPONE_TEMPORARY_DISK_FULL",
                f"{self.name} is unpacked to {tempfile.gettempdir()}, and that disk is full.",
                "Free some space there, or set TMPDIR to a folder that has more.",
                stage="read",
                exit_code=Exit.LIVE,
            ) from None

    def blocks(self, encoding: str | None) -> Iterator[bytes]:
        """The file's text as UTF-8 with no byte order mark, cut anywhere."""
        decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
        offset = 0
        with self.open() as stream:
            while True:
                raw = stream.read(BLOCK_BYTES)
                try:
                    block = decoder.decode(raw, final=not raw).encode()
                except UnicodeError as error:
                    line = self.line_at(offset, encoding)
                    if isinstance(error, UnicodeDecodeError):
                        line += error.object.count(b"\n", 0, error.start)
                    raise self.error(
                        "ENCODING",
                        f"the text is not valid {encoding or 'UTF-8'}",
                        "Set source.options.encoding to the file's, such as cp1252 or utf-16.",
                        line,
                    ) from None
                if not offset:
                    self._refuse_other_mark(raw, encoding)
                    block = block.removeprefix(codecs.BOM_UTF8)
                offset += len(block)
                yield block
                if not raw:
                    return

    def _refuse_other_mark(self, start: bytes, encoding: str | None) -> None:
        """A one-byte encoding takes any bytes, so it would make letters of a byte order mark."""
        marks = {codecs.BOM_UTF8: 8, codecs.BOM_UTF16_LE: 16, codecs.BOM_UTF16_BE: 16}
        for mark, bits in marks.items():
            if start.startswith(mark) and "utf" not in codecs.lookup(encoding or "utf-8").name:
                cause = f"it starts with the byte order mark of UTF-{bits}, so is not {encoding}"
                raise self.error(
                    "ENCODING", cause, f"Set source.options.encoding to utf-{bits}.", 1
                )

    def line_at(self, offset: int, encoding: str | None) -> int:
        """The line number at an offset in `blocks`. It reads the file again, so is for errors."""
        line, last, blocks = 1, b"", self.blocks(encoding)
        while offset > 0 and (block := next(blocks, b"")[:offset]):
            line += block.count(b"\n") + block.count(b"\r") - (last + block).count(b"\r\n")
            offset, last = offset - len(block), block[-1:]
        return line


def fetching(files: Sequence[File]) -> Iterator[File]:
    return files[0].store.fetching(files) if files else iter(())
