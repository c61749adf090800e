"""The signs that a file which has gone was rewritten into others, and not archived.

A rewrite shows in a file's bytes or most of its rows, if other files have them, or in the names
that a job such as Spark's gives to its files.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename, dirname
from statistics import mode
from typing import TYPE_CHECKING

from dpone.runtime.sources.file.arrivals import in_series
from dpone.runtime.sources.file.folder_columns import folder_values
from dpone.runtime.sources.file.ledger import Loaded
from dpone.runtime.sources.file.pattern import Pattern
from dpone.runtime.sources.file.row_samples import SAMPLE_ROWS, Holders, Samples

if TYPE_CHECKING:
    from dpone.runtime.sources.file.reader import FileReader

_REPEATED = "+"
# Spark's and Trino's names have a job's ID. Other writers' are just random, as uploads' may be.
_OF_A_JOB = re.compile(r"part-\d+-(tid-|[0-9a-f]{8}-)|\d{8}_\d{6}_\d{5}_[0-9a-z]{5}")
_RANDOM = re.compile(r"(?=\d*[a-f])[0-9a-f]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")
_VERSION = re.compile(
    r"[-_ .](v\d+|rev\d*|fix(ed)?|correct(ed|ion)|revised|updated|resent|final)(?=\.[^/]*$)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Signs:
    """Each kind yields files that are `gone`, with what shows that they were rewritten.

    Some have `just_gone`, since the load that left the ledger `before`. `rows` counts a file's
    rows. `equal` has the files whose rows came again in an equal delivery, and gains more.
    """

    reader: "FileReader"
    before: Mapping[str, Loaded]
    ledger: Mapping[str, Loaded]
    gone: Mapping[str, list[str]]
    """Each with its sample, in which `by_rows` marks the rows that have come again."""
    just_gone: Collection[str]
    rows: Callable[[str], int]
    equal: set[str]

    def by_names(self) -> Iterator[tuple[str, str]]:
        """A job that overwrites a folder gives its files new, generated names."""
        ledger, source = self.ledger, self.reader.source
        # A file that a narrower path leaves out may still be there.
        patterns = [Pattern(path) for path in source.interval_paths or (source.path,)]
        olds = [n for n in self.gone if _is_generated(n) and any(p.matches(n) for p in patterns)]
        folders = {*map(dirname, olds)}
        there = [file.key for file in self.reader.listed if dirname(file.key) in folders]
        there.sort(key=lambda name: ledger[name].loaded_at)
        latest = {dirname(name): name for name in there if _is_generated(name) and self.rows(name)}
        for old in olds:
            name = latest.get(dirname(old))
            if name and self._came_after(name, old):
                yield old, f"a job may have written {name} in its place"

    def by_versions(self) -> Iterator[tuple[str, str]]:
        """`orders_fixed.csv` may have no row in common with `orders.csv`."""
        versions = {
            plain: file.key
            for file in self.reader.listed
            if (plain := _VERSION.sub("", file.key)) != file.key
        }
        for old in self.gone if versions else ():
            name = versions.get(_VERSION.sub("", old))
            if name and self._came_after(name, old) and self.rows(name):
                yield old, f"{name} is named as a later version of it"

    def by_bytes(self) -> Iterator[tuple[str, str]]:
        """The table's rows may have been edited since, and then only the bytes are the same."""
        there = {self.ledger[file.key].checksum: file.key for file in self.reader.listed}
        copies = Counter(loaded.checksum for loaded in self.ledger.values())
        for old in self.gone:
            checksum = self.ledger[old].checksum
            name = there.get(checksum)
            if name and not self._is_equal_delivery(old, name, recurs=copies[checksum] > 2):
                yield old, f"{name} has the same bytes"

    def by_rows(self, staged: Holders, held: Holders) -> Iterator[tuple[str, str]]:
        """From the files that have each sampled row, among the `staged` and in the target."""
        holders = {row: [*names] for row, names in staged.items()}
        unread = {f.key for f in self.reader.listed} - {f.key for f in self.reader.chosen}
        for row, names in held.items():
            if there := unread.intersection(names):
                holders.setdefault(row, []).extend(there)
        recurring = {row for row, names in held.items() if len({*names, *staged.get(row, ())}) > 2}
        repeated = defaultdict[str, dict[str, bool]](dict)
        for old, sample in self.gone.items():
            among = staged if old in self.equal else holders  # The others have been judged.
            found = {row: _likeliest(old, among[row]) for row in sample if row in among}
            near = {row for row, name in found.items() if same_partition(old, name)}
            if found and len(found) + sample.count(_REPEATED) > len(sample) / 2:
                recurs = 2 * len(recurring.intersection(found)) >= len(found)
                repeated[mode(found.values())][old] = recurs
            elif near and self.rows(old) >= SAMPLE_ROWS:  # More of it may come in later runs.
                sample[:] = (_REPEATED if row in near else row for row in sample)
        for name, olds in repeated.items():
            combined = len(olds) > 1 and sum(map(self.rows, olds)) <= self.rows(name)
            for old, recurs in olds.items():
                if combined or not self._is_equal_delivery(old, name, recurs=recurs):
                    yield old, f"{name} repeats its rows"

    def pieces(self, arriving: Samples, held: Holders) -> Iterator[tuple[str, str]]:
        """Each with a new file that has nothing but rows of files which have gone.

        The first pieces of a split have too few of a file's rows to show in its own sample.
        """
        for name, sample in arriving.items():
            origins = [{*held.get(row, ())} - {name} for row in sample]
            olds = [old for each in origins if len(each) == 1 for old in each if old in self.gone]
            for old in {*olds} if len(olds) == len(sample) else ():
                is_next = name in self.before and _are_dated(old, name)
                by_chance = in_series(old, name) and (len(sample) < SAMPLE_ROWS or is_next)
                if same_partition(old, name) and not by_chance:
                    yield old, name

    def _came_after(self, name: str, old: str) -> bool:
        return self.ledger[name].loaded_at > self.ledger[old].loaded_at

    def _is_equal_delivery(self, old: str, name: str, *, recurs: bool) -> bool:
        """Rows can come again in another partition, and a few of them in a series.

        That is no move if a third file has them too, or if both files were there for a while.
        Nor is it if a few rows come for another partition or date after a run has found them gone.
        """
        is_small, is_near = self.rows(old) < SAMPLE_ROWS, same_partition(old, name)
        if is_near and not (is_small and in_series(old, name)):
            return False
        by_chance = (
            is_small and old not in self.just_gone and (not is_near or _are_dated(old, name))
        )
        if recurs or name in self._settled or by_chance:
            self.equal.add(old)
        return old in self.equal

    @cached_property
    def _settled(self) -> set[str]:
        """The files that are there, and that were loaded before the latest ones."""
        known = self.before.keys() & {file.key for file in self.reader.listed}
        times = {name: self.before[name].loaded_at for name in known}
        latest = max(times.values(), default="")
        return {name for name, time in times.items() if time < latest}


def same_partition(name: str, other: str) -> bool:
    """Whether the `key=value` folders that both paths have agree."""
    theirs = folder_values(other)
    return all(theirs.get(key, value) == value for key, value in folder_values(name).items())


def _are_dated(name: str, other: str) -> bool:
    """Whether the two paths name different dates."""
    from dpone.runtime.sources.file.path_dates import read_places

    first, second = (p._replace(numbers=p.numbers[:3]) for p in read_places([name, other])[0])
    return bool(first.fit and second.fit) and (first.is_after(second) or second.is_after(first))


def _likeliest(old: str, holders: list[str]) -> str:
    return max(holders, key=lambda name: (same_partition(old, name), name))


def _is_generated(path: str) -> bool:
    name = basename(path)
    return bool(_OF_A_JOB.match(name) or (_RANDOM.search(name) and folder_values(path)))
