"""With no cursor, the file that is merged last wins a key. Refuses that if it is an older file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from dpone.runtime.sources.changes import Checkpoint
from dpone.runtime.sources.file.arrivals import Arrivals, ambiguous
from dpone.runtime.sources.file.ledger import Loaded

if TYPE_CHECKING:
    from dpone.runtime.sources.file.reader import FileReader

KEYS_REPEAT = "keys_repeat"
"""In a checkpoint: a load with a new file has met keys of the target, so keys may repeat."""

_refusal = partial(ambiguous, stage="gates")


@dataclass(frozen=True)
class MergeOrder:
    """`before` is the last load's ledger."""

    reader: "FileReader"
    table: str
    before: Mapping[str, Loaded]
    now: Arrivals

    def refuse_undoing(self, checkpoint: Checkpoint, updated: int) -> None:
        """Unless keys repeat, a correction undoes no other file."""
        read = {
            f.key: self.before.get(self.now.moved.get(f.key, f.key)) for f in self.reader.chosen
        }
        new = [name for name, was in read.items() if not was]
        if updated:
            self._refuse_older_than_gone(read)
            self._refuse_late([*read] if checkpoint.get(KEYS_REPEAT) else new)
        if self.before and new:
            checkpoint[KEYS_REPEAT] = True

    def _refuse_older_than_gone(self, read: Mapping[str, Loaded | None]) -> None:
        before, ledger = self.before, self.now.ledger
        gone = ledger.keys() - {file.key for file in self.reader.listed}
        if not gone:
            return
        later = max(gone, key=lambda name: before[name].loaded_at)
        for name, was in read.items():
            is_same = was and was.checksum == ledger[name].checksum
            if was and is_same and was.loaded_at < before[later].loaded_at:
                raise _refusal(
                    f"{name} is read again and would change rows of {self.table}, which may be"
                    f" those of {later}. That was loaded after it, and has gone.",
                    f"To keep the table's rows, move {name} out of source.path too. To load only"
                    " the files that are there, run with --full-refresh --drop-archived.",
                )

    def _refuse_late(self, names: list[str]) -> None:
        """Files that are read together cannot undo each other, since a repeated key fails."""
        from dpone.runtime.sources.file.path_order import find_overtaken

        others = self.now.ledger.keys() - {file.key for file in self.reader.chosen}
        if self.reader.source.on_late_file != "merge" and (pair := find_overtaken(names, others)):
            late, later = pair
            raise _refusal(
                f"This load would change rows of {self.table}, and {late} may undo those of"
                f" {later}, whose path seems to have a later date or number.",
                f"If {late} is out of date, move it out of source.path. To let the file that is"
                " loaded last win, set source.options.on_late_file to merge. To let each row"
                " decide, set source.options.incremental_column.",
            )
