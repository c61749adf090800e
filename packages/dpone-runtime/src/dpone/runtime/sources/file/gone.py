"""Refuses a load that could drop, undo or miss the rows of files that are not there."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dpone.contracts.errors import Exit, failure
from dpone.runtime.sources.file.arrivals import Arrivals
from dpone.runtime.sources.file.ledger import Loaded
from dpone.runtime.sources.file.pattern import Pattern

if TYPE_CHECKING:
    from dpone.runtime.sources.file.reader import FileReader

_SHOWN = 5


@dataclass(frozen=True)
class GoneFiles:
    """`before` is the last load's ledger. The files that the table has rows of are `held`.

    In a merge with no cursor, each `later` file has a later date than one that is read.
    """

    reader: "FileReader"
    table: str
    before: Mapping[str, Loaded]
    now: Arrivals
    later: Mapping[str, str]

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

    def require_interval_files(self) -> None:
        """No later run would look for an interval's files, unless this one fails."""
        reader, paths = self.reader, self.reader.source.interval_paths
        if not paths or reader.listed:
            return
        if not any(
            pattern.matches(name) for pattern in map(Pattern, paths) for name in self.before
        ):
            raise failure(
                "DPONE_FILE_NOT_FOUND",
                f"No file of this interval has arrived: nothing under {reader.store.place} matches"
                f" {paths[0]}.",
                "Run the interval again when they have. If an interval may have no files, set"
                " sink.strategy.allow_empty: true.",
                stage="read",
            )

    def refuse_undoing(self) -> None:
        """With no cursor, a file that is read again would win over a later one that has gone."""
        source, before, now = self.reader.source, self.before, self.now
        unlisted = now.ledger.keys() - {file.key for file in self.reader.listed}
        if not unlisted or source.cursor or source.interval_paths:
            return
        if gone := min(unlisted & self.later.keys(), default=None):
            raise failure(
                "DPONE_FILE_AMBIGUOUS",
                f"{self.later[gone]} would change rows of {self.table}, which may be those of"
                f" {gone}. That has a later date, and has gone.",
                f"To keep the table's rows, move {self.later[gone]} out of source.path. To let it"
                " win, give it a name with no date. To let each row decide, set"
                " source.options.incremental_column.",
                stage="gates",
                exit_code=Exit.SAFETY,
            )
        later = max(unlisted, key=lambda name: before[name].loaded_at)
        for name in (file.key for file in self.reader.chosen):
            was = before.get(now.moved.get(name, name))
            is_same = was and was.checksum == now.ledger[name].checksum
            if was and is_same and was.loaded_at < before[later].loaded_at:
                raise failure(
                    "DPONE_FILE_AMBIGUOUS",
                    f"{name} is read again and would change rows of {self.table}, which may be"
                    f" those of {later}. That was loaded after it, and has gone.",
                    f"To keep the table's rows, move {name} out of source.path too. To load only"
                    " the files that are there, run with --full-refresh --drop-archived.",
                    stage="gates",
                    exit_code=Exit.SAFETY,
                )
