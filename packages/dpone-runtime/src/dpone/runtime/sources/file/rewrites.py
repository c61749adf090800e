"""Keeps an append from holding a file's rows twice, because they have come under another name."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.tables import wiped_columns
from dpone.runtime.sources.changes import ROW_FILE, LoadedColumns
from dpone.runtime.sources.destination import Destination
from dpone.runtime.sources.file.arrivals import ambiguous, in_series, with_new_bytes
from dpone.runtime.sources.file.folder_columns import folder_values
from dpone.runtime.sources.file.ledger import Loaded
from dpone.runtime.sources.file.overwrites import refuse_new_deliveries
from dpone.runtime.sources.file.pattern import Pattern
from dpone.runtime.sources.file.rewrite_signs import Signs, same_partition
from dpone.runtime.sources.file.row_samples import SAMPLE_ROWS, FileRows, digests_of

if TYPE_CHECKING:
    from dpone.runtime.sources.file.reader import FileReader

_KEPT, _EQUAL = "kept", "="
_SHOWN = 3
_COPY = re.compile(r"(\(\d+\)|(?<![a-z])copy(?![a-z]))[^/]*$", re.IGNORECASE)
_OR_KEEP = "If each file is a delivery of its own, set source.options.on_rewrite to keep."

_refusal = partial(ambiguous, stage="stage")


@dataclass(frozen=True)
class Rewrites:
    """Changes the `ledger` that the load will save. `before` is the last load's.

    When a file goes, the ledger takes a sample of its rows, so that later runs need not scan them.
    A sample starts with `read_as`, since other options give other rows. `_EQUAL` follows that
    once an equal delivery has been seen.
    """

    reader: "FileReader"
    load: Destination
    sink: Target
    before: Mapping[str, Loaded]
    ledger: dict[str, Loaded]
    read_as: str

    @cached_property
    def unsampled(self) -> list[str]:
        return [n for n in self._gone if not self.ledger[n].version.startswith(self.read_as)]

    def to_replace(self, scratch: Scratch, staged: str, columns: LoadedColumns) -> list[str]:
        """The rewritten files, as the target names them. Fails unless `on_rewrite` decides."""
        policy, owner = self.reader.source.on_rewrite, self.reader.owner
        if policy != "keep":
            self._refuse_copies(FileRows(scratch, staged, {}, owner))
        overwritten = self._overwritten if policy != "replace" else []
        if not (self._gone or overwritten):
            return []
        in_paths = {key for name in self.ledger for key in folder_values(name)}
        in_paths.add(self.reader.source.file_column or ROW_FILE)
        left_out = {ROW_FILE, *map(self.sink.name_of, in_paths)}
        left_out.update(wiped_columns(scratch.schema, scratch.target))
        have = {n: of for n, of in self.load.columns.items() if n in columns and n not in left_out}
        target = FileRows(scratch, scratch.target, have, owner)
        new = FileRows(scratch, staged, {name: columns[name] for name in have}, owner)
        refuse_new_deliveries(overwritten, target, new, str(self.sink.table))
        if not self._gone:
            return []

        @cache
        def counts() -> Counter[str | None]:
            return Counter({**target.counts(), **new.counts()})

        def rows(name: str) -> int:
            return counts()[owner + name]

        found, pieces = self._search(target, new, rows)
        if policy == "keep":
            self._note(dict.fromkeys(found | pieces, _KEPT))
            return []
        if found and policy != "replace":
            raise _rewritten(found, sum(map(rows, found)), str(self.sink.table))
        if old := min(pieces.keys() - found, default=None):
            loaded = " and delete its rows" * (pieces[old] in self.before)
            raise _refusal(
                f"{old} is loaded but is no longer found, and {pieces[old]} may be a piece of it."
                f" If so, {self.sink.table} would hold those rows twice.",
                f"If {pieces[old]} only repeats rows, move it out of source.path{loaded}. If more"
                f" pieces will come, run again then. {_OR_KEEP} To give up all {rows(old):,} old"
                f" rows, delete them WHERE {ROW_FILE} = {sql.literal(owner + old)}.",
            )
        for old in found:
            del self.ledger[old]
        return [owner + old for old in found]

    @property
    def _has_rows(self) -> bool:
        """Whether the target has files' rows that are to stay."""
        return ROW_FILE in self.load.columns and not self.load.replaces

    @property
    def _overwritten(self) -> list[str]:
        """If the ledger was lost, any file may be."""
        chosen = self.reader.chosen if self._has_rows else []
        if not self.before:
            return [file.key for file in chosen]
        return with_new_bytes(chosen, self.before, self.ledger)

    @cached_property
    def _gone(self) -> list[str]:
        """A run does not list the files of other intervals, so those may be there."""
        if not self._has_rows:
            return []
        intervals = [Pattern(path) for path in self.reader.source.interval_paths or ()]
        return [
            name
            for name in sorted(self.ledger.keys() - {file.key for file in self.reader.listed})
            if self.ledger[name].version != _KEPT
            and (not intervals or any(pattern.matches(name) for pattern in intervals))
        ]

    def _note(self, versions: Mapping[str, str]) -> None:
        self.ledger.update({n: self.ledger[n]._replace(version=v) for n, v in versions.items()})

    def _search(
        self, target: FileRows, new: FileRows, rows: Callable[[str], int]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The files that look rewritten, each with its sign, and those that have a new piece."""
        taken = target.sample(self.unsampled)
        samples = {name: self.ledger[name].version.split()[1:] for name in self._gone}
        samples |= {name: [*taken.get(name, ())] for name in self.unsampled}
        arriving = new.sample([file.key for file in self.reader.chosen])
        staged = new.holders(digests_of(samples, arriving)) if arriving else {}
        held = target.holders_like(staged, new)
        # The new files may have been loaded while the old ones were still there.
        if len(self.reader.chosen) < len(self.reader.listed):
            recent = target.sample(self._loaded_beside(taken, rows))
            held |= target.holders_like(digests_of(taken, recent), target, [*taken, *recent])
            arriving = {**recent, **arriving}
        went, mark = {*self.unsampled}, len(self.read_as)
        equal = {name for name in samples if self.ledger[name].version.startswith(_EQUAL, mark)}
        signs = Signs(self.reader, self.before, self.ledger, samples, went, rows, equal)
        every = chain(
            signs.by_names(), signs.by_versions(), signs.by_rows(staged, held), signs.by_bytes()
        )
        found = {old: sign for old, sign in every if rows(old)}
        for name, sample in samples.items():
            self._note({name: " ".join([self.read_as + _EQUAL * (name in equal), *sample])})
        return found, dict(signs.pieces(arriving, held))

    def _loaded_beside(self, gone: Collection[str], rows: Callable[[str], int]) -> list[str]:
        """The files that could be pieces of these: later ones, of at most half the size."""
        if not gone:
            return []
        first, most = min(self.ledger[name].loaded_at for name in gone), max(map(rows, gone))
        unread = {f.key for f in self.reader.listed} - {f.key for f in self.reader.chosen}
        return [n for n in unread if self.ledger[n].loaded_at > first and 2 * rows(n) <= most]

    def _refuse_copies(self, new: FileRows) -> None:
        """As a browser saves `orders (1).csv` beside `orders.csv`."""
        names = [file.key for file in self.reader.listed]
        names.sort(key=lambda name: (name not in self.before, len(name), name))
        originals, counts = dict[str, str](), cache(new.counts)
        for name in names:
            twin = originals.setdefault(self.ledger[name].checksum, name)
            if twin == name or name in self.before or not same_partition(twin, name):
                continue
            is_named_copy = bool(_COPY.search(name))
            if in_series(twin, name) and not is_named_copy:
                continue
            if counts().get(self.reader.owner + name, 0) >= (1 if is_named_copy else SAMPLE_ROWS):
                raise _refusal(
                    f"{name} has the same bytes as {twin}, so {self.sink.table} would hold their"
                    " rows twice.",
                    f"Move {name} out of source.path. {_OR_KEEP}",
                )


def _rewritten(signs: Mapping[str, str], rows: int, table: str) -> DponeError:
    first, *others = sorted(signs)
    more = f" and {len(others) - _SHOWN:,} more" if others[_SHOWN:] else ""
    also = f" There are such signs for {', '.join(others[:_SHOWN])}{more} too." if others else ""
    return _refusal(
        f"{first} is loaded but is no longer found, and {signs[first]}.{also} If that is a"
        f" rewrite, {table} would hold both the old rows and the new.",
        f"To delete the old rows, {rows:,} in all, whether or not they come again, set"
        " source.options.on_rewrite to replace. If each file is a delivery of its own, set it to"
        " keep. If deliveries overlap, merge on a key.",
    )
