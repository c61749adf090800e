"""Compares the files that are there with the ledger of those that were loaded."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from posixpath import basename, splitext

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.sources.file.files import File
from dpone.runtime.sources.file.folder_columns import folder_values
from dpone.runtime.sources.file.ledger import Loaded

ARCHIVE = re.compile(r"(archiv|done|processed|loaded|imported)[^/]*/", re.IGNORECASE)


@dataclass(frozen=True)
class Arrivals:
    """The `unread` files are new or changed. `moved` has the old name of each that has moved.

    `ledger` is as it will be once they are loaded.
    """

    unread: list[File]
    moved: dict[str, str]
    ledger: dict[str, Loaded]


def find_arrivals(
    listed: Sequence[File],
    before: Mapping[str, Loaded],
    read_as: str,
    *,
    by_content: bool,
    appends: bool,
) -> Arrivals:
    """Only a file with a new version is opened, and only to tell `by_content` if it has changed."""
    ledger, unread, moved = dict(before), [], {}
    now = f"{datetime.now(UTC):%F %T.%f}"
    names, gone = {file.key for file in listed}, defaultdict[str, list[str]](list)
    for name in before.keys() - names:
        gone[before[name].checksum].append(name)
    for file in listed:
        known = before.get(file.key)
        if known and (known.version, known.read_as) == (file.version, read_as):
            continue
        checksum = file.store.checksum(file) if by_content else file.version
        # gzip and its like give a file other bytes, but keep its time and the rest of its name.
        plain = splitext(file.key)[0]
        alike = [] if known else [*sorted(gone[checksum]), *[plain] * bool(file.codec)]
        alike = [name for name in alike if name in before and name in ledger and name not in names]
        olds = (name for name in alike if _has_moved(name, before[name], file, appends=appends))
        if old := next(olds, None):
            moved[file.key], known = old, ledger.pop(old)._replace(checksum=checksum)
        same = known if known and (known.checksum, known.read_as) == (checksum, read_as) else None
        version = file.version if file.settled else ""
        ledger[file.key] = Loaded(
            version, checksum, str(file.modified), read_as, same.loaded_at if same else now
        )
        unread += [] if same else [file]
    return Arrivals(unread, moved, ledger)


def with_new_bytes(
    files: Sequence[File], before: Mapping[str, Loaded], now: Mapping[str, Loaded]
) -> list[str]:
    """Those that were loaded before, and have been overwritten since."""
    names = (file.key for file in files if file.key in before)
    return [name for name in names if before[name].checksum != now[name].checksum]


def ambiguous(message: str, fix: str, *, stage: str) -> DponeError:
    """For a file that may be a delivery of its own, or may repeat or undo a loaded one."""
    return failure("DPONE_FILE_AMBIGUOUS", message, fix, stage=stage, exit_code=Exit.SAFETY)


def _has_moved(name: str, loaded: Loaded, file: File, *, appends: bool) -> bool:
    """Equal bytes may be two days' deliveries, so the name or the time must be the same too.

    An append would lose a delivery that it took for a move, as from jan/ to feb/. So it trusts a
    name only in an archive, or in a folder above or below the old one.
    """
    same_name = basename(name) == basename(file.key) and not in_series(name, file.key)
    if appends:
        outer, inner = sorted(path.removesuffix(basename(path)) for path in (name, file.key))
        archived = ARCHIVE.search(file.key) and not ARCHIVE.search(name)
        same_name &= inner.startswith(outer) or bool(archived)
    return (same_name or loaded.modified == str(file.modified)) and _has_gone(name, file)


def in_series(name: str, other: str) -> bool:
    """Paths that differ only in their digits are different deliveries, unless a day is a month."""
    first, second = (
        re.sub(r"\d+", lambda digits: "9" * (len(digits[0]) if digits[0][5:] else 1), path)
        for path in (name, other)
    )
    return first == second


def _has_gone(name: str, file: File) -> bool:
    """The listing of one interval does not show that another's file has gone."""
    return folder_values(name) == folder_values(file.key) and not file.store.file(name)
