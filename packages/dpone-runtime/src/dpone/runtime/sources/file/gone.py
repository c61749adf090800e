"""Refuses a load that could drop, double or undo the rows of loaded files that have gone."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename, dirname
from typing import TYPE_CHECKING

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.sources.file.arrivals import Arrivals
from dpone.runtime.sources.file.folder_columns import folder_values
from dpone.runtime.sources.file.ledger import Loaded
from dpone.runtime.sources.file.pattern import Pattern

if TYPE_CHECKING:
    from dpone.runtime.sources.file.reader import FileReader

_SHOWN = 5
# Spark's and Trino's names have a job's ID. Other writers' are just random, as uploads' may be.
_OF_A_JOB = re.compile(r"part-\d+-(tid-|[0-9a-f]{8}-)|\d{8}_\d{6}_\d{5}_[0-9a-z]{5}")
_RANDOM = re.compile(r"(?=\d*[a-f])[0-9a-f]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")


@dataclass(frozen=True)
class GoneFiles:
    """`before` is the last load's ledger. The files that the table has rows of are `held`."""

    reader: "FileReader"
    table: str
    before: Mapping[str, Loaded]
    now: Arrivals

    def refuse_to_drop(self, held: Collection[str | None]) -> None:
        there = {*(file.key for file in self.reader.listed), *self.now.moved.values()}
        gone = sorted(
            name or "files that were loaded before the ledger began"
            for name in held or self.before
            if name not in there
        )
        if gone:
            more = f" and {len(gone) - _SHOWN:,} more" if len(gone) > _SHOWN else ""
            raise failure(
                "DPONE_FILES_ARCHIVED",
                f"--full-refresh would drop from {self.table} the rows of files that this run"
                f" does not find: {', '.join(gone[:_SHOWN])}{more}.",
                "Put the files back, or add --drop-archived to give up their rows.",
                stage="read",
                exit_code=Exit.SAFETY,
            )

    def refuse_doubling(self, find_held: Callable[[], Collection[str | None]]) -> None:
        rewrites = [] if self.reader.source.keep_archived else list(self._rewrites())
        held = find_held() if rewrites or self.now.doubted else ()
        for name, old in rewrites:
            if self.reader.owner + old in held:
                raise _ambiguous(
                    f"{name} has come and {old}, which is loaded, has gone. If their folder was"
                    " overwritten or compacted, an append would hold its rows twice.",
                    "If it was, run with --full-refresh --drop-archived, or use partition_replace."
                    " If the old file was only archived, set source.options.keep_archived to true.",
                )
        # A bucket gives a renamed object a new time, so it looks like an equal delivery.
        for name, old in self.now.doubted.items():
            if self.reader.owner + old in held:
                raise _ambiguous(
                    f"{name} may be {old}, which is loaded and has gone, under another name.",
                    f"If it is, move {name} out of source.path; its rows stay. If it is another"
                    f" delivery, put {old} back for one run.",
                )

    def refuse_undoing(self) -> None:
        """With no cursor, a file that is read again would win over a later one that has gone."""
        source, before, now = self.reader.source, self.before, self.now
        if not self._unlisted or source.cursor or source.interval_paths:
            return
        later = max(self._unlisted, key=lambda name: before[name].loaded_at)
        for name in (file.key for file in self.reader.chosen):
            was = before.get(now.moved.get(name, name))
            is_same = was and was.checksum == now.ledger[name].checksum
            if was and is_same and was.loaded_at < before[later].loaded_at:
                raise _ambiguous(
                    f"{name} is read again and would change rows of {self.table}, which may be"
                    f" those of {later}. That was loaded after it, and has gone.",
                    f"To keep the table's rows, move {name} out of source.path too. To load only"
                    " the files that are there, run with --full-refresh --drop-archived.",
                    stage="gates",
                )

    @cached_property
    def _unlisted(self) -> set[str]:
        return self.now.ledger.keys() - {file.key for file in self.reader.listed}

    def _rewrites(self) -> Iterator[tuple[str, str]]:
        """Each file that has gone, after a later one of its folder that may hold the same rows.

        A job that overwrites or compacts a folder gives its files new, generated names.
        """
        source, ledger = self.reader.source, self.now.ledger
        folders, latest = {*map(dirname, self._unlisted)}, defaultdict[str, dict[bool, str]](dict)
        there = (file.key for file in self.reader.listed if dirname(file.key) in folders)
        for name in sorted(there, key=lambda name: ledger[name].loaded_at):
            latest[dirname(name)][_is_generated(name)] = name
        # A run does not list the files of other intervals, so those may be there.
        patterns = [Pattern(path) for path in source.interval_paths or (source.path,)]
        for old in sorted(self._unlisted):
            for is_generated, name in latest[dirname(old)].items():
                is_later = ledger[name].loaded_at > ledger[old].loaded_at
                is_suspect = is_later and (is_generated or _is_generated(old))
                if is_suspect and any(pattern.matches(old) for pattern in patterns):
                    yield name, old


def _is_generated(path: str) -> bool:
    name = basename(path)
    return bool(_OF_A_JOB.match(name) or (_RANDOM.search(name) and folder_values(path)))


def _ambiguous(message: str, fix: str, stage: str = "read") -> DponeError:
    return failure("DPONE_FILE_AMBIGUOUS", message, fix, stage=stage, exit_code=Exit.SAFETY)
