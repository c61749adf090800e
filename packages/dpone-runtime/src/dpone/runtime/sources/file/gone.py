"""Refuses a load that could drop or miss the rows of files that are not there."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dpone.contracts.errors import Exit, failure
from dpone.contracts.files import INTERVAL_IN_PATH
from dpone.runtime.sources.file.arrivals import Arrivals
from dpone.runtime.sources.file.ledger import Loaded
from dpone.runtime.sources.file.pattern import Pattern

if TYPE_CHECKING:
    from dpone.runtime.sources.file.reader import FileReader

_SHOWN = 5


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
            raise failure(
                "DPONE_FILES_ARCHIVED",
                f"--full-refresh would drop from {self.table} the rows of files that this run"
                f" does not find: {_some(gone)}.",
                "Put the files back, or add --drop-archived to give up their rows.",
                stage="read",
                exit_code=Exit.SAFETY,
            )

    def require_all_back(self, lost: Mapping[str, Loaded]) -> None:
        """For a table that was dropped or emptied, whose ledger that was."""
        there = {file.key for file in self.reader.listed}
        copies = Counter(self.now.ledger[name].checksum for name in there - lost.keys())
        gone = []
        for name in sorted(lost.keys() - there):
            copies[lost[name].checksum] -= 1
            gone += [name] * (copies[lost[name].checksum] < 0)
        if gone:
            raise failure(
                "DPONE_TARGET_LOST",
                f"{self.table} was dropped or emptied, and would come back without the rows of"
                f" files that this run does not find: {_some(gone)}.",
                "Put the files back, or restore the table. To start again from the files that this"
                " run finds, add --full-refresh, and then backfill any other intervals.",
                stage="read",
                exit_code=Exit.SAFETY,
            )

    def require_interval_files(self) -> None:
        """No later run would look for an interval's files, unless this one fails."""
        source, missing = self.reader.source, {*self.reader.unmatched}
        paths, edges = source.interval_paths or (), dict(INTERVAL_IN_PATH.findall(source.path))

        def lacks(path: str) -> bool:
            return path in missing and not self._was_loaded(path)

        if source.allow_gaps and not all(map(lacks, paths)):
            return
        # With both edges in it, the last path is for the whole interval.
        if len(edges) > 1 and paths[1:]:
            paths = paths[:-1] if lacks(paths[-1]) else ()
        if path := next(filter(lacks, paths), None):
            raise failure(
                "DPONE_FILE_NOT_FOUND",
                f"This interval lacks a file: nothing under {self.reader.store.place} matches"
                f" {path}.",
                "Run the interval again when it has arrived. If some days have no file, as when"
                " files come weekly, set source.options.allow_gaps: true. If a whole interval may"
                " have none, write source.path with a *, and set sink.strategy.allow_empty: true.",
                stage="read",
            )

    def _was_loaded(self, path: str) -> bool:
        return path in self.before or any(map(Pattern(path).matches, self.before))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _SHOWN:,} more" if names[_SHOWN:] else ""
    return ", ".join(names[:_SHOWN]) + more
