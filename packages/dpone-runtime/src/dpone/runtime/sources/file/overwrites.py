"""Keeps an append from losing a delivery, because the next one has come under the same name.

A correction keeps a file's span of time and what tells its rows apart. A delivery does not.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpone.contracts.names import snake_case
from dpone.runtime.sources.changes import ROW_FILE
from dpone.runtime.sources.file.arrivals import ambiguous
from dpone.runtime.sources.file.row_samples import SAMPLE_ROWS, FileRows, digests_of

_MOST_COLUMNS = 50
_FILE, _NEW = "__dpone__path", "__dpone__new"
_MOST_TYPOS = 2  # A correction may well change or remove every ID of so few rows.
_EXACT_VALUES = 100  # Up to about here, the estimates are exact.
_ID_OR_PERIOD = re.compile(r"(^|_)(id|uuid|key|ref|no|nr|number|day|date|dt|month|week|time|ts)$")
_LINE = re.compile(r"(line|row)(_?(no|nr|num|number))?|index|n|no|nr")
_GROWN = "it has grown tenfold, and has none of its old rows"


class _Values(NamedTuple):
    """Estimates of a column's distinct values. A time has `moved` if both of its ends have."""

    old: int
    new: int
    either: int
    moved: int | None

    @property
    def lost(self) -> int:
        return self.either - self.new

    @property
    def are_kept(self) -> bool:
        return self.lost < min(SAMPLE_ROWS, self.old)

    @property
    def are_replaced(self) -> bool:
        return self.old > 0 and self.either > self.old and not self.are_kept


def refuse_new_deliveries(
    overwritten: Sequence[str], target: FileRows, new: FileRows, table: str
) -> None:
    """Nothing is lost if the old rows have gone to another file, as when a log is rotated."""
    if not (overwritten and target.columns):
        return
    signs = {
        name: sign
        for name, had, has, columns in _compare(overwritten, target, new)
        if had and (sign := _sign(had, has, _telling(name, columns)))
    }
    samples = target.sample([*signs])
    staged = new.holders(digests_of(samples)) if samples else {}
    for name, sample in sorted(samples.items()):
        holders = [staged[row] for row in sample if row in staged]
        has_moved = 2 * len(holders) > len(sample) and any(each != [name] for each in holders)
        if not (has_moved or (holders and signs[name] == _GROWN)):
            raise ambiguous(
                f"{name} was overwritten, and {signs[name]}. If it is a new delivery, {table} would"
                " lose the rows of the last one.",
                "Give each delivery a name of its own, or merge on a key. To let the new version"
                " take the place of the old one's rows, set source.options.on_rewrite to replace.",
                stage="stage",
            )


def _telling(path: str, columns: dict[str, _Values]) -> dict[str, _Values]:
    """If the path names the file's day, a time that has moved is only that of the export."""
    from dpone.runtime.sources.file.path_dates import names_a_day

    if any(values.moved for values in columns.values()) and names_a_day(path):
        return {name: values for name, values in columns.items() if not values.moved}
    return columns


def _sign(had: int, has: int, columns: dict[str, _Values]) -> str | None:
    """What shows a new delivery in a file that `had` so many rows.

    A time or a unique column that keeps its values shows a correction, unless an ID has new ones.
    So does a small file, whose other columns may all have changed.
    """
    if moved := [name for name, values in columns.items() if values.moved]:
        return f"its {moved[0]} now spans another period"
    if max(had, has) <= _MOST_TYPOS:
        return None
    is_correction = max(had, has) < SAMPLE_ROWS or any(
        values.are_kept and (values.old >= 0.9 * had or values.moved is not None)
        for name, values in columns.items()
        if not _LINE.fullmatch(snake_case(name))
    )
    for name, values in columns.items():
        if values.are_replaced and (not is_correction or _ID_OR_PERIOD.search(snake_case(name))):
            return f"its {name} has other values in place of the old ones"
    if has > max(10 * had, _EXACT_VALUES):  # The estimates could miss all the old values.
        return _GROWN
    return None if has else "it now has no rows"


def _compare(
    files: Sequence[str], target: FileRows, new: FileRows
) -> Iterator[tuple[str, int, int, dict[str, _Values]]]:
    """Each file, with its numbers of old and of new rows, and the columns that most rows fill.

    Amounts are what a correction changes, so they count only in a file that has nothing else.
    """
    shared = {n: (of, own) for n, of in target.columns.items() if of and (own := new.columns[n])}
    is_time = {name: of.temporal and own.temporal for name, (of, own) in shared.items()}
    names = [name for name, (of, _) in shared.items() if of.family not in ("float", "decimal")]
    names, facts = (names or [*shared])[:_MOST_COLUMNS], []

    def side(rows: FileRows) -> str:
        values = [f"{ROW_FILE} AS {_FILE}", f"{int(rows is new)} AS {_NEW}"]
        for at, name in enumerate(names):
            value = rows.value(name)
            value = f"toFloat64({value})" if is_time[name] else f"cityHash64(toString({value}))"
            values.append(f"{value} AS __dpone__{at}")
        return rows.select(values, files)

    for at, name in enumerate(names):
        value = f"__dpone__{at}"
        counts = (f"uniqCombinedIf(12)({value}, {rows})" for rows in (f"NOT {_NEW}", _NEW, "1"))
        shift = f"({{0}}OrNullIf({value}, {_NEW}) - {{0}}OrNullIf({value}, NOT {_NEW}))".format
        moved = f"ifNull({shift('min')} * {shift('max')} > 0, 0)" if is_time[name] else "NULL"
        listed = ", ".join([*(f"ifNull({each}, 0)" for each in counts), moved])
        facts.append(f"if(2 * count({value}) >= count(), [{listed}], [])")
    for file, had, has, found in target.scratch.schema.client.query(
        f"SELECT {_FILE}, countIf(NOT {_NEW}), countIf({_NEW}), [{', '.join(facts)}]"
        f" FROM ({side(target)} UNION ALL {side(new)}) GROUP BY 1"
    ):
        columns = {name: _Values(*each) for name, each in zip(names, found, strict=True) if each}
        yield file.removeprefix(target.owner), had, has, columns
