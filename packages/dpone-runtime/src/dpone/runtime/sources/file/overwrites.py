"""Keeps an append from losing a delivery, because the next one has come under the same name.

A correction keeps a file's span of time and what tells its rows apart. A delivery does not.
"""

from collections.abc import Iterator, Sequence
from itertools import compress

from dpone.runtime.sources.changes import ROW_FILE
from dpone.runtime.sources.file.arrivals import ambiguous
from dpone.runtime.sources.file.row_samples import SAMPLE_ROWS, FileRows, digests_of

_FILE, _NEW, _FIRST, _TIMES = (f"__dpone__{n}" for n in ("path", "new", "first", "times"))


def refuse_new_deliveries(
    overwritten: Sequence[str], target: FileRows, new: FileRows, table: str
) -> None:
    """A path that names a day has only that day's delivery.

    Nor is anything lost if the old rows have gone to another file, as when a log is rotated.
    """
    if not (overwritten and target.columns):
        return
    from dpone.runtime.sources.file.path_dates import names_a_day

    signs = dict(_signs([name for name in overwritten if not names_a_day(name)], target, new))
    samples = target.sample([*signs])
    staged = new.holders(digests_of(samples)) if samples else {}
    for name, sample in sorted(samples.items()):
        holders = [staged[row] for row in sample if row in staged]
        if 2 * len(holders) <= len(sample) or all(each == [name] for each in holders):
            raise ambiguous(
                f"{name} was overwritten, and {signs[name]}. If it is a new delivery, {table} would"
                " lose the rows of the last one.",
                "Give each delivery a name of its own, or merge on a key. To let the new version"
                " take the place of the old one's rows, set source.options.on_rewrite to replace.",
                stage="stage",
            )


def _signs(files: Sequence[str], target: FileRows, new: FileRows) -> Iterator[tuple[str, str]]:
    """The files that look like new deliveries, each with what shows it."""
    first = next(iter(target.columns))
    types = {name: (of, new.columns[name]) for name, of in target.columns.items()}
    times = [name for name, both in types.items() if all(of and of.temporal for of in both)]

    def side(rows: FileRows) -> str:
        seconds = ", ".join(f"toFloat64({rows.value(name)})" for name in times)
        values = {
            _FILE: ROW_FILE,
            _NEW: int(rows is new),
            _FIRST: f"CAST(toString({rows.value(first)}), 'Nullable(String)')",
            _TIMES: f"CAST([{seconds}], 'Array(Nullable(Float64))')",
        }
        return rows.select([f"{value} AS {name}" for name, value in values.items()], files)

    def shift(end: str, at: int) -> str:
        return f"({end}If({_TIMES}[{at}], {_NEW}) - {end}If({_TIMES}[{at}], NOT {_NEW}))"

    moves = [f"{shift('min', at)} * {shift('max', at)} > 0" for at, _ in enumerate(times, 1)]
    for name, due, had, has, both, *have_moved in target.scratch.schema.client.query(
        f"SELECT {_FILE}, countIf({_NEW}), uniqIf({_FIRST}, NOT {_NEW}), uniqIf({_FIRST}, {_NEW}),"
        f" {', '.join([f'uniq({_FIRST})', *moves])}"
        f" FROM ({side(target)} UNION ALL {side(new)}) GROUP BY 1"
    ):
        name = name.removeprefix(target.owner)
        if moved := [*compress(times, have_moved)]:
            yield name, f"its {moved[0]} now spans another period"
        elif both - has >= SAMPLE_ROWS and (both > had or not due):
            yield name, f"many of its old values of {first} have gone"
