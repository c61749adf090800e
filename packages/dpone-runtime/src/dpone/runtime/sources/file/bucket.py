"""Files in S3, Google Cloud Storage or Azure Blob Storage. Every request names one version."""

import io
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, Any, cast

import obstore
import pyarrow as pa
from obstore import exceptions

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.files import BUCKETS
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.connections.scrub import scrub
from dpone.runtime.sources.file.bucket_login import log_in
from dpone.runtime.sources.file.files import File
from dpone.runtime.sources.file.listing import TABLE_FOLDERS
from dpone.runtime.sources.file.pattern import Pattern

if TYPE_CHECKING:
    from obstore import ObjectMeta

# An object up to this size is fetched whole, and a larger one in pieces of this size.
PIECE_BYTES = 8 << 20
REQUESTS = 8
_HELD_BYTES = 48 << 20
_DENIED = re.compile(r"\b40[13] [A-Z]|AccessDenied|ExpiredToken|InvalidToken|token request", re.I)
_MISPLACED = re.compile(r"NoSuchBucket|\b404 Not|redirect|AuthorizationHeaderMalformed", re.I)
_BAD_NAME = re.compile(r"empty path segment|illegal character sequence")

Piece = tuple[str, int]  # An object's name, and a position in it.


class Bucket:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._client = endpoint, log_in(endpoint)
        self._prefix = f"{endpoint.database or ''}/".lstrip("/").replace("//", "/")
        self.place = f"{BUCKETS[endpoint.type].scheme}://{endpoint.host}/{self._prefix}"
        self.root = PurePosixPath("/", self._prefix)
        self._pool, self._lock = ThreadPoolExecutor(REQUESTS), threading.Lock()
        self._pieces: dict[Piece, tuple[Future[pa.Buffer], int]] = {}
        self._held = 0
        self._listed: list[PurePosixPath] = []  # Folders known to hold only the `_table_files`.
        self._table_files = defaultdict[PurePosixPath, list[str]](list)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def file(self, name: str) -> File | None:
        with self._asking(f"look up {name}"):
            try:
                return self._file(obstore.head(self._client, self._prefix + name))
            except (FileNotFoundError, exceptions.NotFoundError):
                return None

    def find(self, pattern: Pattern) -> list[File]:
        start = self._prefix + pattern.folder
        with self._asking(f"list {pattern.folder or 'the files'}"):
            if pattern.is_deep:
                pages = obstore.list(self._client, start, chunk_size=1000)
                files = [self._file(meta) for page in pages for meta in page]
            else:
                found = obstore.list_with_delimiter(self._client, start)
                files = [self._file(meta) for meta in found["objects"]]
                # This listing shows which of a table's own folders are not there.
                absent = TABLE_FOLDERS - {PurePosixPath(n).name for n in found["common_prefixes"]}
                self._listed += [self.root / pattern.folder / name for name in absent]
        if pattern.is_deep:
            self._listed.append(self.root / pattern.folder)
            for folder, _, name in (file.key.rpartition("/") for file in files):
                if folder.rpartition("/")[2] in TABLE_FOLDERS:
                    self._table_files[self.root / folder].append(name)
        # Consoles and Azure's hierarchical accounts list each folder as an empty object.
        folders = {file.key.rpartition("/")[0] for file in files}
        return [
            file
            for file in files
            if file.size or (file.key not in folders and "." in file.key.rpartition("/")[2])
            if pattern.matches(file.key)
        ]

    def some_names(self, folder: PurePosixPath) -> list[str]:
        if any(map(folder.is_relative_to, self._listed)):
            return self._table_files.get(folder, [])
        try:
            with self._asking(f"list {folder}"):
                pages = obstore.list(self._client, str(folder).lstrip("/"), chunk_size=20)
                return [meta["path"] for meta in next(pages, ())]
        except DponeError as error:
            if error.code != "DPONE_BUCKET_DENIED":
                raise
            return []  # A policy may allow only the folder that the pattern names.

    def open(self, file: File, *, in_order: bool) -> AbstractContextManager[IO[bytes]]:
        if file.size <= PIECE_BYTES and (in_order or (file.key, 0) in self._pieces):
            return cast(IO[bytes], pa.BufferReader(self.piece(file, 0).result()))
        return cast(IO[bytes], _Ranges(self, file, in_order))

    def fetching(self, files: Sequence[File]) -> Iterator[File]:
        coming, size = deque[File](), 0
        for file in files:
            if file.size <= PIECE_BYTES:
                self.piece(file, 0)
            coming.append(file)
            size += min(file.size, PIECE_BYTES)
            while len(coming) > REQUESTS or size > _HELD_BYTES // 2:
                size -= min(coming[0].size, PIECE_BYTES)
                yield coming.popleft()
        yield from coming

    def checksum(self, file: File) -> str:
        return file.version

    def check_unchanged(self, file: File) -> None:
        """Nothing to do: each request named the version that was listed."""

    def piece(self, file: File, start: int) -> Future[pa.Buffer]:
        """Fetched in the background. The latest are kept, since a file is read more than once."""
        with self._lock:
            if not (known := self._pieces.pop((file.key, start), None)):
                end = min(start + PIECE_BYTES, file.size)
                # An entry costs memory of its own, however small its object is.
                known = self._pool.submit(self.get, file, start, end), end - start + 4096
                self._held += known[1]
            self._pieces[file.key, start] = known
            while self._held > _HELD_BYTES:
                self._held -= self._pieces.pop(next(iter(self._pieces)))[1]
            return known[0]

    def get(self, file: File, start: int, end: int) -> pa.Buffer:
        if start >= end:
            return pa.py_buffer(b"")
        tag = file.version.partition(" ")[2]
        options: Any = {"if_match": f'"{tag}"'}
        options |= {} if end - start == file.size else {"range": (start, end)}
        with self._asking(f"read {file.key}"):
            try:
                answer = obstore.get(self._client, self._prefix + file.key, options=options)
                # Not every compatible store obeys If-Match.
                if self._file(answer.meta).version != file.version:
                    raise file.changed()
                data = pa.py_buffer(answer.bytes())
            except (FileNotFoundError, exceptions.NotFoundError, exceptions.PreconditionError):
                raise file.changed() from None
            if len(data) != end - start:
                raise OSError(f"{len(data):,} of {end - start:,} bytes arrived")
        return data

    def _file(self, meta: "ObjectMeta") -> File:
        if not (tag := (meta["e_tag"] or "").strip('"')):
            raise OSError(f"it gives {meta['path']} no ETag, by which to tell its versions apart")
        name, modified = meta["path"].removeprefix(self._prefix), meta["last_modified"]
        return File(self, name, meta["size"], f"{meta['size']} {tag}", int(modified.timestamp()))

    @contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        """The client has already tried again, with pauses, whatever may pass."""
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            said = " ".join(str(error).partition("Debug source")[0].split())
            said = re.sub(r"\?\S+", "", said)  # A query string may hold a signature.
            said = re.sub(r"<\?xml.*?(<Code>.*?</Message>).*", r"\1", said)
            message = f"Cannot {what} in {self.place}: {scrub(said, self._endpoint)[:500]}"
            raise _failure(self._endpoint, message, said) from None


def _failure(endpoint: Endpoint, message: str, said: str) -> DponeError:
    if _DENIED.search(said):
        fix = f"Give connection {endpoint.name!r} keys that may list and read there."
        return failure("DPONE_BUCKET_DENIED", message, fix, stage="read", exit_code=Exit.LIVE)
    if _MISPLACED.search(said):
        fix = f"Correct the bucket, region or endpoint of connection {endpoint.name!r}."
        return failure("DPONE_BUCKET_NOT_FOUND", message, fix, stage="read", exit_code=Exit.LIVE)
    if _BAD_NAME.search(said):
        fix = "Rename that object, or start source.path in a folder that does not hold it."
        return failure("DPONE_FILE_UNREADABLE", message, fix, stage="read")
    fix = f"Run again. If it recurs, check the network, and the endpoint of {endpoint.name!r}."
    return failure(
        "DPONE_BUCKET_UNAVAILABLE", message, fix, stage="read", exit_code=Exit.LIVE, retryable=True
    )


class _Ranges(io.RawIOBase):
    """An object as a file. If it is read `in_order`, the next pieces are asked for early."""

    def __init__(self, bucket: Bucket, file: File, in_order: bool) -> None:
        self._bucket, self._file, self._in_order, self._at = bucket, file, in_order, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (at := (0, self._at, self._file.size)[whence] + offset) < 0:
            raise OSError("the file is too short")
        self._at = at
        return at

    def read(self, size: int | None = -1) -> bytes:
        start, last = self._at, self._file.size
        self._at = end = max(start, last if size is None or size < 0 else min(start + size, last))
        if not self._in_order:
            return bytes(self._bucket.get(self._file, start, end))
        parts = []
        for at in range(start - start % PIECE_BYTES, end, PIECE_BYTES):
            wanted = range(at, min(at + (3 if at else 1) * PIECE_BYTES, last), PIECE_BYTES)
            first, *_ = [self._bucket.piece(self._file, each) for each in wanted]
            parts.append(first.result()[max(start - at, 0) : end - at])
        return b"".join(parts)
