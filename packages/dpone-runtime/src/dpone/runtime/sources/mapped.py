"""A source under the target's column names, with its masked values hidden.

Whatever is inside it knows only the source's names, and whatever is outside only the target's.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property, partial

import pyarrow as pa

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import failure
from dpone.contracts.names import snake_case
from dpone.contracts.plan import Step
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.sources import masks
from dpone.runtime.sources.changes import ChangeSource, Checkpoint, Read, ServerSelect
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.masked_errors import hiding_values
from dpone.runtime.sources.source import Column, Window


@dataclass(frozen=True)
class ColumnMap:
    """The `rename`, `column_names` and `mask` of a `step`, whose source is as it was written."""

    step: Step
    bindings: Bindings

    def wrap(self, source: ChangeSource, known: Collection[str]) -> ChangeSource:
        """`known` are the target's columns that may be loaded beside a mask. Empty at first."""
        return _MappedSource(source, self, known) if self.step.target.maps_columns else source

    def in_target_names(self) -> Step:
        """The step for those who read the wrapped source, which has chosen the columns."""
        step, source, target = self.step, self.step.source, self.step.target
        if not target.maps_columns:
            return step
        names = {
            "cursor": source.cursor and target.name_of(source.cursor),
            "columns": source.columns if target.contracted else None,
            "exclude_columns": (),
        }
        return step.model_copy(update={"source": source.model_copy(update=names)})

    @cached_property
    def digest(self) -> Callable[[bytes], str]:
        return masks.hmac_sha256(masks.read_key(self.bindings))

    @property
    def masks(self) -> dict[str, str]:
        """Each column's mask, for the journal. A hash comes with a fingerprint of its key."""
        return {
            name: f"hash {self.digest(b'dpone.mask_key')[:8]}" if mask == "hash" else mask
            for name, mask in self.step.target.mask.items()
        }

    def to_read(self, described: Sequence[Column]) -> list[Column]:
        """The columns that a load asks of the source. Fails as it would, if a key is missing."""
        masked = self.masks
        return [c for name, c in self.loaded(described).items() if masked.get(name) != "null"]

    def loaded(self, described: Sequence[Column]) -> dict[str, Column]:
        """The source's columns that are loaded, by the target's name for each."""
        source, target = self.step.source, self.step.target
        # A contract lists its columns by the target's names.
        listed = None if target.contracted else source.columns
        chosen = [
            column
            for column in described
            if column.name not in source.exclude_columns
            and (listed is None or column.name in listed)
        ]
        names = [column.name for column in described]
        _require(listed or (), "columns", names)
        _require(source.exclude_columns, "exclude_columns", names)
        _require(target.rename, "rename", [column.name for column in chosen])
        _require(filter(None, [source.cursor]), "incremental_column", [c.name for c in chosen])
        loaded: dict[str, Column] = {}
        for column in chosen:
            name = target.name_of(column.name)
            if target.contracted and source.columns and name not in source.columns:
                continue
            if (other := loaded.setdefault(name, column)) is not column:
                raise failure(
                    "DPONE_COLUMN_REPEATED",
                    f"The columns {other.name} and {column.name} would both be called {name}.",
                    "Give one of them another name under sink.options.rename, or list it under"
                    " source.options.exclude_columns.",
                    stage="stage",
                )
        _require(target.mask, "mask", list(loaded), target.name_of)
        return loaded | {column.name: column for column in described if column.bookkeeping}


class WantedTypes(dict[str, str]):
    """Types by the target's names, looked up by the source's, which are not known beforehand.

    A masked column keeps its type in a database. In a text file it stays as it is written.
    """

    def __init__(self, step: Step, types: Mapping[str, str]) -> None:
        target = self._target = step.target
        self._types = {name: of for name, of in types.items() if name not in target.mask}
        self._types |= dict.fromkeys(target.mask if step.source.paths else (), "Nullable(String)")
        names = [*self._types, *target.rename]
        super().__init__({name: self[name] for name in names if name in self})

    def __contains__(self, name: object) -> bool:
        return self._target.name_of(str(name)) in self._types

    def __getitem__(self, name: str) -> str:
        return self._types[self._target.name_of(name)]

    def get(self, name: str, default: object = None) -> object:  # type: ignore[override]
        return self._types.get(self._target.name_of(name), default)


@dataclass(frozen=True)
class _MappedSource:
    inner: ChangeSource
    map: ColumnMap
    known: Collection[str]
    originals: dict[str, Column] = field(default_factory=dict)

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        target = self.map.step.target
        with self._hiding_values(wanted, rows_read=bool(self.map.step.source.paths)):
            described = self.inner.describe(WantedTypes(self.map.step, wanted))
        self.originals.update(loaded := self.map.loaded(described) if described else {})
        if target.mask and self.known and loaded.keys() - self.known:
            from dpone.runtime.sources.new_columns import require_decided

            require_decided(self.map.step, loaded, self.known)
        return [
            masks.masked_column(name, column, target.mask[name])
            if name in target.mask
            else replace(column, name=name)
            for name, column in loaded.items()
        ]

    def read(
        self, fields: Sequence[Field], since: Checkpoint | None, interval: Interval | None
    ) -> Read:
        return self._mapped(lambda theirs: self.inner.read(theirs, since, interval), fields)

    def _mapped(self, inner: Callable[[Sequence[Field]], Read], fields: Sequence[Field]) -> Read:
        step = self.map.step
        # A column of NULLs is not even read, unless no other could give the number of rows.
        asked = [each for each in fields if step.target.mask.get(each.name) != "null"] or fields
        originals = {each.name: self._original(each) for each in asked}
        with self._hiding_values():
            read = inner(list(originals.values()))
        hiding = self._hiding_values()
        read = replace(read, count=hiding(read.count), total=read.total and hiding(read.total))
        if read.changed_keys:
            read = replace(read, changed_keys=partial(self._mapped, read.changed_keys))
        names = {name: original.name for name, original in originals.items()}
        if callable(read.rows):
            read = replace(read, rows=partial(self._select, read.rows, fields, names))
        else:
            read = replace(read, rows=self._batches(read.rows, fields, names))
        if cursor := step.source.cursor:
            name = step.target.name_of(cursor)
            read = replace(read, aggregate=read.aggregate.replace(sql.name(cursor), sql.name(name)))
            if isinstance(window := read.covers, Window):
                read = replace(
                    read, covers=replace(window, cursor=replace(window.cursor, name=name))
                )
        return read

    def _original(self, field: Field) -> Field:
        # With no file to describe, the fields are the target's own, and no row will come.
        column = self.originals.get(field.name, field.source)
        if field.name not in self.map.step.target.mask:
            return replace(field, source=column)
        of = parse(column.type or "String")
        return Field(column, of, of, declared=False, key=field.key, policy="fail")

    def _batches(
        self, batches: Iterator[pa.RecordBatch], fields: Sequence[Field], names: Mapping[str, str]
    ) -> Iterator[pa.RecordBatch]:
        def values(batch: pa.RecordBatch, name: str) -> pa.Array:
            match self.map.step.target.mask.get(name):
                case "null":
                    return pa.nulls(batch.num_rows, pa.string())
                case "hash" if names[name] not in self.map.step.source.hashed:
                    of = parse(self.originals[name].type or "")
                    return masks.hashed(batch.column(names[name]), of, self.map.digest)
            return batch.column(names[name])

        with self._hiding_values():
            for batch in batches:
                yield pa.record_batch({each.name: values(batch, each.name) for each in fields})

    def _select(
        self, select: ServerSelect, fields: Sequence[Field], names: Mapping[str, str], values: str
    ) -> str:
        """An alias hides the column of its name in a whole SELECT, so names change in two steps."""
        mask, numbered = (
            self.map.step.target.mask,
            {n: f"__dpone__{i}" for i, n in enumerate(names)},
        )
        assert "hash" not in mask.values(), "Hashed rows are never read on the server."
        inner = ", ".join(f"{sql.name(names[name])} AS {alias}" for name, alias in numbered.items())
        outer = ", ".join(
            f"CAST(NULL, {sql.literal(each.source_type.text)}) AS {sql.name(each.name)}"
            if each.name in mask
            else f"{numbered[each.name]} AS {sql.name(each.name)}"
            for each in fields
        )
        return f"SELECT {values} FROM (SELECT {outer} FROM ({select(inner)}))"

    @contextmanager
    def _hiding_values(
        self, known: Iterable[str] = (), *, rows_read: bool = True
    ) -> Iterator[None]:
        """A source may show a value without saying of which column."""
        step = self.map.step

        def harmless(text: str) -> bool:
            names = (*known, *(column.name for column in self.originals.values()))
            return (
                snake_case(text) in map(snake_case, names) or f'"{text}"' in step.model_dump_json()
            )

        with hiding_values(harmless, rows_read=rows_read) if step.target.mask else nullcontext():
            yield


def _require(
    names: Iterable[str], key: str, known: Sequence[str], spelt: Callable[[str], str] = str
) -> None:
    """Lists no columns, which in a file without a header would be the values of a row."""
    for name in names:
        if name not in known:
            near = [each for each in known if each == spelt(name) or each.lower() == name.lower()]
            near += get_close_matches(name, known)
            side = "target" if key == "mask" else "source"
            otherwise = "Correct the name, or remove it."
            if key == "mask":
                otherwise = "Correct the name. If the source has renamed it, mask the new name."
            raise failure(
                "DPONE_COLUMN_UNKNOWN",
                f"No loaded column is called {name} in the {side}, but {key} names it.",
                f"Did you mean {near[0]}?" if near else otherwise,
                stage="stage",
            )
