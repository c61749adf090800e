"""Refuses a load that could drop or undo the rows of loaded files that have gone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dpone.contracts.errors import Exit, failure
from dpone.runtime.sources.file.arrivals import Arrivals
from dpone.runtime.sources.file.ledger import Loaded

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
            more = f" and {len(gone) - _SHOWN:,} more" if len(gone) > _SHOWN else ""
            raise failure(
                "DPONE_FILES_ARCHIVED",
                f"--full-refresh would drop from {self.table} the rows of files that this run"
                f" does not find: {', '.join(gone[:_SHOWN])}{more}.",
                "Put the files back, or add --drop-archived to give up their rows.",
                stage="read",
                exit_code=Exit.SAFETY,
            )

    def refuse_undoing(self) -> None:
        """With no cursor, a file that is read again would win over a later one that has gone."""
        source, before, now = self.reader.source, self.before, self.now
        unlisted = now.ledger.keys() - {file.key for file in self.reader.listed}
        if not unlisted or source.cursor or source.interval_paths:
            return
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
