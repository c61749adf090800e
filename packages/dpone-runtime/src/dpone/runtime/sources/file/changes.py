"""Files as a change set: those that the target does not hold yet, with the ledger as checkpoint."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from heapq import nlargest
from typing import TYPE_CHECKING

from dpone.contracts.checkpoints import file_facts, judges_the_read
from dpone.contracts.errors import Exit, failure
from dpone.contracts.model import canonical_json, sha256
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.sources.changes import OWNER_END, ROW_FILE, Checkpoint, Parts, Read
from dpone.runtime.sources.destination import Destination
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.file.arrivals import Arrivals, find_arrivals, with_new_bytes
from dpone.runtime.sources.file.column_names import require_no_rename
from dpone.runtime.sources.file.gone import GoneFiles
from dpone.runtime.sources.file.ledger import Ledger, Loaded
from dpone.runtime.sources.file.masked import (
    require_no_mask_on_paths,
    require_no_row_as_names,
    without_cells,
)
from dpone.runtime.sources.file.merge_order import KEYS_REPEAT, MergeOrder
from dpone.runtime.sources.file.rewrites import Rewrites
from dpone.runtime.sources.file.wanted import is_selected
from dpone.runtime.sources.scan import Scan
from dpone.runtime.sources.source import Column

if TYPE_CHECKING:
    from dpone.runtime.sources.file.reader import FileReader

_SHOWN = 5
# A look that finds a new file lists them all once more, so that must cost little.
_MOST_FOR_A_LOOK = 1000


class FileChanges:
    """Chooses the files to read as it is made, since only those are described."""

    def __init__(self, reader: "FileReader", scan: Scan, load: Destination) -> None:
        self._reader, self._scan, self._load = reader, scan, load
        step, self._described = scan.step, list[str]()
        self._table = str(step.target.table)
        self._ledger = Ledger(load, self._table, load.checkpoint.get("ledger", {}))
        self._appends = step.target.strategy.mode == "incremental_append"
        reader.owner = f"{load.process}{OWNER_END}" if step.target.shared else ""
        self._skips = load.accumulates and load.incremental and not judges_the_read(step)

        loaded = self._ledger.read() if load.accumulates else {}
        self._before, self._is_lost = loaded or {}, loaded is None
        self._read_as = sha256(canonical_json([*file_facts(step, reader.owner).values()]))[:8]
        self._known = self._before
        if not load.trusted:
            self._known = {name: e._replace(read_as="") for name, e in self._before.items()}
        self._arrivals = Arrivals(reader.listed, {}, {})
        if load.accumulates:
            self._arrivals = find_arrivals(
                reader.listed,
                self._known,
                self._read_as,
                by_content=load.incremental,
                appends=self._appends,
            )
        if self._skips:
            due = {file.key for file in self._arrivals.unread}
            due |= self._arrivals.moved.keys() if self._appends else set()
            reader.chosen = [file for file in reader.listed if file.key in due]
        self._gone = GoneFiles(reader, self._table, self._before, self._arrivals)
        if load.options.interval and not step.target.strategy.allow_empty:
            self._gone.require_interval_files()
        if load.accumulates and load.replaces and not load.options.drop_archived:
            self._gone.refuse_to_drop(self._rows_by_file() if self._appends else ())
        if load.accumulates and (lost := load.lost.get("ledger")):
            self._gone.require_all_back(Ledger(load, self._table, lost).read() or {})

    @property
    def _is_partial(self) -> bool:
        return len(self._reader.chosen) < len(self._reader.listed)

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        reader, load, sink = self._reader, self._load, self._scan.step.target
        # JSON writers leave out a key that has no value.
        is_sparse = reader.format == "jsonl" and sink.on_missing_column != "drop"
        if self._is_partial or (is_sparse and not load.options.full_refresh):
            known = load.checkpoint.get("columns", () if sink.maps_columns else load.filled)
            reader.before = [name for name in known if name != ROW_FILE]
        reader.empty = self._still_empty()
        reader.durations = {} if load.replaces else load.checkpoint.get("durations", {})
        columns = list(self._scan.describe(wanted))
        reader.require_headers(self._is_column)
        require_no_mask_on_paths(sink, reader.path_columns)
        require_no_row_as_names(self._scan.step, reader.headers, load.columns)
        if reader.format != "jsonl" and sink.on_missing_column == "fail":
            before = [name for name in reader.before if name not in reader.path_columns]
            require_no_rename(reader.headers, before, partial(is_selected, reader.source))
        for warning in reader.warnings:
            load.warn(without_cells(warning, [c.name for c in columns]) if sink.mask else warning)
        self._described = [c.name for c in columns if c.name != reader.source.file_column]
        # A table would keep the key and the partitions that it was given with no values to go by.
        if not columns or (
            load.accumulates and not load.columns and reader.untyped and reader.count(None) == 0
        ):
            return []
        if self._appends or ROW_FILE in load.columns:
            columns = [column for column in columns if column.name != ROW_FILE]
            of = "LowCardinality(Nullable(String))"
            columns.append(Column(ROW_FILE, of, "text", bookkeeping=True))
        return columns

    def read(
        self, fields: Sequence[Field], since: Checkpoint | None, interval: Interval | None
    ) -> Read:
        """A file that was loaded has no values for a new column, so `since` makes no difference."""
        reader, read = self._reader, self._scan.read(fields, None, interval)
        read, source = replace(read, checkpoint=lambda _: self._checkpoint()), reader.source
        if not (self._load.options.drop_archived or source.cursor or source.interval_paths):
            order = MergeOrder(reader, self._table, self._before, self._arrivals)
            read = replace(read, on_known_keys=order.refuse_undoing)
        if self._appends and self._load.incremental and ROW_FILE in (f.name for f in fields):
            read = self._with_rewrites(replace(read, parts=self._parts()))
        if self._is_partial:
            read = replace(read, covers="changes", by="ledger")
        elif self._load.replaces and self._load.options.drop_archived:
            read = replace(read, covers="everything")  # Other intervals' files are given up too.
        if not self._skips:
            return read
        is_quiet = not reader.chosen and all(file.settled for file in reader.listed)
        return replace(
            read,
            covers_next=lambda _: is_quiet and len(reader.listed) <= _MOST_FOR_A_LOOK,
            why_everything="the ledger of loaded files has lost rows" if self._is_lost else None,
        )

    def _with_rewrites(self, read: Read) -> Read:
        load, ledger = self._load, self._arrivals.ledger
        sink, owner = self._scan.step.target, self._reader.owner
        # If the ledger was lost, the table still has the names.
        if read.parts and not (self._before or load.replaces):
            for held in self._rows_by_file().keys() - {*read.parts.names, *read.parts.aliases}:
                if held and held.startswith(owner):
                    ledger.setdefault(held.removeprefix(owner), Loaded("", "", "", "", ""))
        rewrites = Rewrites(self._reader, load, sink, self._before, ledger, self._read_as)
        stamp = read.stamp + "".join(rewrites.unsampled)
        return replace(read, stamp=stamp, superseded=rewrites.to_replace)

    def _is_column(self, name: str) -> bool:
        """Whether the pipeline or its table has a column that a file calls so."""
        step, load = self._scan.step, self._load
        source, sink = step.source, step.target
        theirs = (*(source.columns or ()), *source.exclude_columns, source.cursor, *sink.rename)
        ours = (
            *load.columns,
            *sink.column_types,
            *sink.mask,
            *sink.strategy.unique_key,
            *(sink.order_by or ()),
            sink.partition_by,
            *(column for gate in step.gates for column in gate.columns),
        )
        return name in theirs or sink.name_of(name) in ours

    def _checkpoint(self) -> Checkpoint:
        reader, load, files = self._reader, self._load, self._arrivals.ledger
        listed = [file.key for file in reader.listed]
        unseen = [name for name in reader.empty if name not in self._described]
        checkpoint: Checkpoint = {
            "columns": self._described or load.checkpoint.get("columns", []),
            "untyped": sorted({*reader.untyped, *unseen}),
            "files": len(listed),
            "latest": listed[: -_SHOWN - 1 : -1],
        }
        checkpoint |= {"durations": reader.durations} if reader.durations else {}
        if not load.accumulates:
            return checkpoint
        files = {name: files[name] for name in listed} if load.replaces else files
        if load.checkpoint.get(KEYS_REPEAT) and not load.replaces:
            checkpoint[KEYS_REPEAT] = True
        return checkpoint | {
            "files": len(files),
            "latest": nlargest(_SHOWN, files, key=lambda name: (files[name].loaded_at, name)),
            "ledger": self._ledger.save(self._before, files),
        }

    def _parts(self) -> Parts:
        """The files whose rows are replaced.

        If the ledger cannot vouch for them, they may have been loaded from another root, so paths
        in the target that end alike are their aliases.
        """
        reader, known = self._reader, self._known
        read = [file.key for file in reader.chosen]
        names = [reader.owner + name for name in (*read, *self._arrivals.moved.values())]
        if known and all(known[name].read_as == self._read_as for name in read if name in known):
            new = not self._arrivals.moved and known.keys().isdisjoint(read)
            return Parts(ROW_FILE, names, (), self._warn_of_overwriting, new)
        taken = {*names, *(reader.owner + file.key for file in reader.listed)}
        whole, endings = set(read), {ending for name in read for ending in _endings(name)}
        aliases = [
            held
            for held in self._rows_by_file()
            if held and held not in taken
            for path in [held.rpartition(OWNER_END)[2]]
            if path in endings or not whole.isdisjoint(_endings(path))
        ]
        return Parts(ROW_FILE, names, aliases, self._warn_of_overwriting)

    def _rows_by_file(self) -> dict[str | None, int]:
        if ROW_FILE not in self._load.columns:
            return {}
        table = sql.table(self._scan.step.target.table)
        return dict(self._load.client.query(f"SELECT {ROW_FILE}, count() FROM {table} GROUP BY 1"))

    def _still_empty(self) -> list[str]:
        """The columns that no file has given a value, and that nobody else has filled or typed."""
        load, sink = self._load, self._scan.step.target
        return [
            name
            for name in load.checkpoint.get("untyped", ())
            if (own := sink.name_of(name)) in load.columns
            and load.columns[own].base == "String"
            and own not in (*sink.column_types, *sink.mask)
            and not load.client.query(
                f"SELECT 1 FROM {sql.table(sink.table)} WHERE {sql.name(own)} IS NOT NULL LIMIT 1"
            )
        ]

    def _warn_of_overwriting(self, rows: int) -> None:
        """A correction keeps most rows as they were. A delivery under an old name does not."""
        if changed := with_new_bytes(self._reader.chosen, self._before, self._arrivals.ledger):
            self._load.warn(
                failure(
                    "DPONE_FILE_OVERWRITTEN",
                    f"{changed[0]} was overwritten, so this load replaces most of its earlier rows:"
                    f" {rows:,} leave {self._table}.",
                    "If each version is a new delivery, give it a name of its own, or merge on a"
                    " key.",
                    stage="publish",
                    exit_code=Exit.OK,
                )
            )


def _endings(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
