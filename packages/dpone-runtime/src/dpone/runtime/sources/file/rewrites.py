"""Finds the loaded files that have gone because they were rewritten, and not archived.

Under an append, their rows would be held twice. Two things show a rewrite: most of a file's rows
come again in other files, or a job such as Spark's has written its folder anew.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename, dirname
from statistics import mode
from typing import TYPE_CHECKING

from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import Target
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.sources.changes import ROW_FILE
from dpone.runtime.sources.destination import Destination
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.file.arrivals import in_series
from dpone.runtime.sources.file.folder_columns import folder_values
from dpone.runtime.sources.file.ledger import Loaded
from dpone.runtime.sources.file.pattern import Pattern
from dpone.runtime.sources.file.row_samples import SAMPLE_ROWS, FileRows

if TYPE_CHECKING:
    from dpone.runtime.sources.file.reader import FileReader

_ARCHIVED = "archived"
# Spark's and Trino's names have a job's ID. Other writers' are just random, as uploads' may be.
_OF_A_JOB = re.compile(r"part-\d+-(tid-|[0-9a-f]{8}-)|\d{8}_\d{6}_\d{5}_[0-9a-z]{5}")
_RANDOM = re.compile(r"(?=\d*[a-f])[0-9a-f]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")


@dataclass(frozen=True)
class Rewrites:
    """Changes the `ledger` that the load will save. `count_rows` counts the target's, by file.

    When a file goes, the ledger takes a sample of its rows, so that later runs need not scan them.
    A sample starts with `read_as`, since other options give other rows.
    """

    reader: "FileReader"
    load: Destination
    sink: Target
    ledger: dict[str, Loaded]
    read_as: str
    count_rows: Callable[[], Mapping[str | None, int]]

    @cached_property
    def unsampled(self) -> list[str]:
        return [n for n in self._gone if not self.ledger[n].version.startswith(self.read_as)]

    def to_replace(self, scratch: Scratch, staged: str, fields: Sequence[Field]) -> list[str]:
        """The rewritten files, as the target names them. Fails unless they are to be replaced."""
        policy, owner = self.reader.source.on_rewrite, self.reader.owner
        if policy == "keep" or not self._gone:
            self._note(dict.fromkeys(self._gone, _ARCHIVED))
            return []
        found = dict(self._by_names()) | dict(self._by_rows(scratch, staged, fields))
        held = [old for old in sorted(found) if owner + old in self._held]
        if held and policy != "replace":
            old, rows = held[0], sum(self._held[owner + old] for old in held)
            more = f" The same goes for {len(held) - 1:,} more." if held[1:] else ""
            raise failure(
                "DPONE_FILE_AMBIGUOUS",
                f"{old} is loaded and has gone, and {found[old]}.{more} If that is a rewrite,"
                f" {self.sink.table} would hold {rows:,} rows twice.",
                "To let the files that are there take the place of those rows, set"
                " source.options.on_rewrite to replace. If each file is a delivery of its own, set"
                " it to keep. If deliveries overlap, merge on a key.",
                stage="stage",
                exit_code=Exit.SAFETY,
            )
        for old in held:
            del self.ledger[old]
        return [owner + old for old in held]

    @cached_property
    def _gone(self) -> list[str]:
        """A run does not list the files of other intervals, so those may be there."""
        intervals = [Pattern(path) for path in self.reader.source.interval_paths or ()]
        return [
            name
            for name in sorted(self.ledger.keys() - {file.key for file in self.reader.listed})
            if self.ledger[name].version != _ARCHIVED
            and (not intervals or any(pattern.matches(name) for pattern in intervals))
        ]

    @cached_property
    def _held(self) -> Mapping[str | None, int]:
        return self.count_rows()

    def _note(self, versions: Mapping[str, str]) -> None:
        self.ledger.update({n: self.ledger[n]._replace(version=v) for n, v in versions.items()})

    def _by_names(self) -> Iterator[tuple[str, str]]:
        """A job that overwrites or compacts a folder gives its files new, generated names."""
        ledger, folders = self.ledger, {*map(dirname, self._gone)}
        latest = defaultdict[str, dict[bool, str]](dict)
        there = (file.key for file in self.reader.listed if dirname(file.key) in folders)
        for name in sorted(there, key=lambda name: ledger[name].loaded_at):
            latest[dirname(name)][_is_generated(name)] = name
        for old in self._gone:
            for is_generated, name in latest[dirname(old)].items():
                is_later = ledger[name].loaded_at > ledger[old].loaded_at
                if is_later and (is_generated or _is_generated(old)):
                    yield old, f"a job may have written {name} in its place"

    def _by_rows(
        self, scratch: Scratch, staged: str, fields: Sequence[Field]
    ) -> Iterator[tuple[str, str]]:
        """A few rows can recur by chance, so in a series they count only if files were combined."""
        reader, have, owner = self.reader, self.load.columns, self.reader.owner
        paths = ROW_FILE, self.sink.name_of(reader.source.file_column or ROW_FILE)
        compared = [field for field in fields if field.name in have and field.name not in paths]
        target = FileRows(scratch, scratch.target, {f.name: have[f.name] for f in compared}, owner)
        new = FileRows(scratch, staged, {f.name: f.type for f in compared}, owner)

        taken = target.sample(self.unsampled)
        self._note({n: " ".join([self.read_as, *taken.get(n, ())]) for n in self.unsampled})
        samples = {name: self.ledger[name].version.split()[1:] for name in self._gone}
        # The rewritten files may have been loaded while the old ones were still there.
        unread = {file.key for file in reader.listed} - {file.key for file in reader.chosen}
        holders = target.holders_among(sorted(unread), taken)
        holders |= new.holders(samples) if scratch.rows[staged] else {}

        repeated = defaultdict[str, list[str]](list)
        for old, sample in samples.items():
            if len(names := [holders[row] for row in sample if row in holders]) > len(sample) / 2:
                repeated[mode(names)].append(old)
        rows = Counter({**self._held, **new.counts()} if repeated else {})
        for name, olds in repeated.items():
            combined = olds[1:] and sum(rows[owner + old] for old in olds) <= rows[owner + name]
            for old in olds:
                if combined or len(samples[old]) == SAMPLE_ROWS or not in_series(old, name):
                    yield old, f"{name} repeats its rows"


def _is_generated(path: str) -> bool:
    name = basename(path)
    return bool(_OF_A_JOB.match(name) or (_RANDOM.search(name) and folder_values(path)))
