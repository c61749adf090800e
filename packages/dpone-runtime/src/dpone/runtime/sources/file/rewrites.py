"""Finds the loaded files that have gone because they were rewritten, and not archived.

Under an append, their rows would be held twice. A rewrite shows in a file's bytes or most of its
rows, if other files have them, or in the names that a job such as Spark's gives to its files.

Deliveries can be equal too, as snapshots are. Only a third file with the same rows shows that.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from posixpath import basename, dirname
from statistics import mode
from typing import TYPE_CHECKING

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Target
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.tables import wiped_columns
from dpone.runtime.sources.changes import ROW_FILE, LoadedColumns
from dpone.runtime.sources.destination import Destination
from dpone.runtime.sources.file.arrivals import in_series
from dpone.runtime.sources.file.folder_columns import folder_values
from dpone.runtime.sources.file.ledger import Loaded
from dpone.runtime.sources.file.pattern import Pattern
from dpone.runtime.sources.file.row_samples import (
    SAMPLE_ROWS,
    FileRows,
    Holders,
    Samples,
    digests_of,
)

if TYPE_CHECKING:
    from dpone.runtime.sources.file.reader import FileReader

_KEPT, _REPEATED = "kept", "+"
_SHOWN = 3
# Spark's and Trino's names have a job's ID. Other writers' are just random, as uploads' may be.
_OF_A_JOB = re.compile(r"part-\d+-(tid-|[0-9a-f]{8}-)|\d{8}_\d{6}_\d{5}_[0-9a-z]{5}")
_RANDOM = re.compile(r"(?=\d*[a-f])[0-9a-f]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")


@dataclass(frozen=True)
class Rewrites:
    """Changes the `ledger` that the load will save.

    When a file goes, the ledger takes a sample of its rows, so that later runs need not scan them.
    A sample starts with `read_as`, since other options give other rows.
    """

    reader: "FileReader"
    load: Destination
    sink: Target
    ledger: dict[str, Loaded]
    read_as: str

    @cached_property
    def unsampled(self) -> list[str]:
        return [n for n in self._gone if not self.ledger[n].version.startswith(self.read_as)]

    def to_replace(self, scratch: Scratch, staged: str, columns: LoadedColumns) -> list[str]:
        """The rewritten files, as the target names them. Fails unless `on_rewrite` decides."""
        if not self._gone:
            return []
        policy, owner = self.reader.source.on_rewrite, self.reader.owner
        in_paths = {key for name in self.ledger for key in folder_values(name)}
        in_paths.add(self.reader.source.file_column or ROW_FILE)
        left_out = {ROW_FILE, *map(self.sink.name_of, in_paths)}
        left_out.update(wiped_columns(scratch.schema, scratch.target))
        have = {n: of for n, of in self.load.columns.items() if n in columns and n not in left_out}
        target = FileRows(scratch, scratch.target, have, owner)
        new = FileRows(scratch, staged, {name: columns[name] for name in have}, owner)

        @cache
        def counts() -> Counter[str | None]:
            return Counter({**target.counts(), **new.counts()})

        def rows(name: str) -> int:
            return counts()[owner + name]

        signs = chain(self._by_names(rows), self._by_rows(target, new, rows), self._by_bytes())
        found = {old: sign for old, sign in signs if rows(old)}
        if policy == "keep":
            self._note(dict.fromkeys(found, _KEPT))
            return []
        if found and policy != "replace":
            raise _refusal(found, sum(map(rows, found)), str(self.sink.table))
        for old in found:
            del self.ledger[old]
        return [owner + old for old in found]

    @cached_property
    def _gone(self) -> list[str]:
        """A run does not list the files of other intervals, so those may be there."""
        intervals = [Pattern(path) for path in self.reader.source.interval_paths or ()]
        return [
            name
            for name in sorted(self.ledger.keys() - {file.key for file in self.reader.listed})
            if self.ledger[name].version != _KEPT
            and (not intervals or any(pattern.matches(name) for pattern in intervals))
        ]

    def _note(self, versions: Mapping[str, str]) -> None:
        self.ledger.update({n: self.ledger[n]._replace(version=v) for n, v in versions.items()})

    def _by_names(self, rows: Callable[[str], int]) -> Iterator[tuple[str, str]]:
        """A job that overwrites a folder gives its files new, generated names."""
        ledger, source = self.ledger, self.reader.source
        # A file that a narrower path leaves out may still be there.
        patterns = [Pattern(path) for path in source.interval_paths or (source.path,)]
        olds = [n for n in self._gone if _is_generated(n) and any(p.matches(n) for p in patterns)]
        folders = {*map(dirname, olds)}
        there = [file.key for file in self.reader.listed if dirname(file.key) in folders]
        there.sort(key=lambda name: ledger[name].loaded_at)
        latest = {dirname(name): name for name in there if _is_generated(name) and rows(name)}
        for old in olds:
            name = latest.get(dirname(old))
            if name and ledger[name].loaded_at > ledger[old].loaded_at:
                yield old, f"a job may have written {name} in its place"

    def _by_bytes(self) -> Iterator[tuple[str, str]]:
        """The table's rows may have been edited since, and then only the bytes are the same."""
        there = {self.ledger[file.key].checksum: file.key for file in self.reader.listed}
        copies = Counter(loaded.checksum for loaded in self.ledger.values())
        for old in self._gone:
            checksum = self.ledger[old].checksum
            if not (name := there.get(checksum)):
                continue
            may_recur = in_series(old, name) or not _same_partition(old, name)
            if not (may_recur and copies[checksum] > 2):
                yield old, f"{name} has the same bytes"

    def _by_rows(
        self, target: FileRows, new: FileRows, rows: Callable[[str], int]
    ) -> Iterator[tuple[str, str]]:
        taken = target.sample(self.unsampled)
        self._note({n: " ".join([self.read_as, *taken.get(n, ())]) for n in self.unsampled})
        samples = {name: self.ledger[name].version.split()[1:] for name in self._gone}
        arriving = new.sample([file.key for file in self.reader.chosen])
        holders = new.holders(digests_of(samples, arriving)) if arriving else {}
        held = target.holders_like(holders, new)
        # The new files may have been loaded while the old ones were still there.
        if unread := {f.key for f in self.reader.listed} - {f.key for f in self.reader.chosen}:
            held |= target.holders_like(digests_of(taken), target, [*taken])
        recurring = {row for row, names in held.items() if len({*names, *holders.get(row, ())}) > 2}
        for row, names in held.items():
            if there := unread.intersection(names):
                holders.setdefault(row, []).extend(there)
        yield from self._pieces(arriving, held)
        yield from self._repeated(samples, holders, recurring, rows)

    def _pieces(self, arriving: Samples, held: Holders) -> Iterator[tuple[str, str]]:
        """The first pieces of a split have too few of a file's rows for its own sample."""
        gone = {*self._gone}
        for name, sample in arriving.items():
            origins = [{*held.get(row, ())} - {name} for row in sample]
            if all(len(each) == 1 and each <= gone for each in origins):
                yield from ((old, f"{name} may be a piece of it") for [old] in origins)

    def _repeated(
        self, samples: Samples, holders: Holders, recurring: set[str], rows: Callable[[str], int]
    ) -> Iterator[tuple[str, str]]:
        """`recurring` rows count in another partition, or a few in a series, only if combined."""
        repeated = defaultdict[str, dict[str, bool]](dict)
        for old, sample in samples.items():
            found = {row: _likeliest(old, holders[row]) for row in sample if row in holders}
            near = {row for row, name in found.items() if _same_partition(old, name)}
            if found and len(found) + sample.count(_REPEATED) > len(sample) / 2:
                recurs = 2 * len(recurring.intersection(found)) >= len(found)
                repeated[mode(found.values())][old] = recurs
            elif near and rows(old) >= SAMPLE_ROWS:  # More pieces of it may come in later runs.
                marked = (_REPEATED if row in near else row for row in sample)
                self._note({old: " ".join([self.read_as, *marked])})
        for name, olds in repeated.items():
            combined = len(olds) > 1 and sum(map(rows, olds)) <= rows(name)
            for old, recurs in olds.items():
                few = rows(old) < SAMPLE_ROWS and in_series(old, name)
                if combined or not (recurs and (few or not _same_partition(old, name))):
                    yield old, f"{name} repeats its rows"


def _likeliest(old: str, holders: list[str]) -> str:
    return max(holders, key=lambda name: (_same_partition(old, name), name))


def _same_partition(name: str, other: str) -> bool:
    """Whether the `key=value` folders that both paths have agree."""
    theirs = folder_values(other)
    return all(theirs.get(key, value) == value for key, value in folder_values(name).items())


def _refusal(signs: Mapping[str, str], rows: int, table: str) -> DponeError:
    first, *others = sorted(signs)
    more = f" and {len(others) - _SHOWN:,} more" if others[_SHOWN:] else ""
    also = f" There are such signs for {', '.join(others[:_SHOWN])}{more} too." if others else ""
    return failure(
        "DPONE_FILE_AMBIGUOUS",
        f"{first} is loaded but is no longer found, and {signs[first]}.{also} If that is a"
        f" rewrite, {table} would hold both the old rows and the new.",
        f"To delete the old rows, {rows:,} in all, whether or not they come again, set"
        " source.options.on_rewrite to replace. If each file is a delivery of its own, set it to"
        " keep. If deliveries overlap, merge on a key.",
        stage="stage",
        exit_code=Exit.SAFETY,
    )


def _is_generated(path: str) -> bool:
    name = basename(path)
    return bool(_OF_A_JOB.match(name) or (_RANDOM.search(name) and folder_values(path)))
