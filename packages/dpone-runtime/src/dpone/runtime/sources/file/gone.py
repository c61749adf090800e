"""Refuses a load that could drop or miss the rows of files that are not there."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dpone.contracts.errors import DponeError, Exit, failure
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
        """No later run would look for an interval's files, unless this one fails.

        Each day must have a file, unless they come at longer steps, as a week's one file does.
        """
        source, missing = self.reader.source, {*self.reader.unmatched}
        if missing and not (self.reader.listed or any(map(self._was_loaded, missing))):
            raise self._lacks(self.reader.unmatched[0])
        paths, edges = source.interval_paths or (), dict(INTERVAL_IN_PATH.findall(source.path))
        # With both edges in it, the last path is for the whole interval.
        days = paths[:-1] if len(edges) > 1 else paths
        if _is_regular(
            [path not in missing for path in (days if "start" in edges else days[::-1])]
        ):
            return
        for path in days:
            if path in missing and not self._was_loaded(path):
                raise self._lacks(path)

    def _was_loaded(self, path: str) -> bool:
        return path in self.before or any(map(Pattern(path).matches, self.before))

    def _lacks(self, path: str) -> DponeError:
        return failure(
            "DPONE_FILE_NOT_FOUND",
            f"This interval lacks a file: nothing under {self.reader.store.place} matches {path}.",
            "Run the interval again when it has arrived. If there may be none, write source.path"
            " as a pattern with a *, and set sink.strategy.allow_empty: true.",
            stage="read",
        )


def _is_regular(has_file: list[bool]) -> bool:
    """Whether files are evenly spaced from the first period on. Two could be so by chance."""
    found = [number for number, has in enumerate(has_file) if has]
    step = found[1] if found[1:] else len(has_file)
    is_even = not found or found == [*range(0, len(has_file), step)]
    return is_even and (len(found) != 2 or len(has_file) == 2 * step > 4)
