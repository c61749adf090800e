"""Refuses a file with rows of totals or subtotals, which would double every sum."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import FileSource
from dpone.runtime.sources.file.cells import Cells, text_bytes
from dpone.runtime.sources.file.files import File
from dpone.runtime.sources.file.header import DATE, NUMBER
from dpone.runtime.sources.file.numbers import NumberColumn

_ELSEWHERE = ("totale", "totaal", "totalt", "suma", "summa", "razem", "合计", "总计", "合計")
TOTAL = re.compile(
    rf"\s*((grand |sub)?totals?|sum|summe|gesamt|итого|{'|'.join(_ELSEWHERE)}):?\s*", re.IGNORECASE
)
# A label may also name its group, as in "North Total" or "Summe Nord".
_WORDS = r"(sub-?|grand |sous-)?totals?|sum|(zwischen|gesamt)?summe|gesamt|ergebnis|итого?|всего"
_WORDS = "|".join([_WORDS, *_ELSEWHERE])
_LABEL = rf"(?i)^\s*({_WORDS})([\s:(]|$)|\s({_WORDS}):?\s*$"
_STEMS = tuple(
    stem.encode()
    for stem in ("tota", "sum", "gesamt", "ergebnis", "тог", "ТОГ", "сего", "razem", "计", "計")
)
_ROUNDING = 1e-4  # A report rounds each row, and its total apart.
_MOST_GROUPS = 50
_LAST_ROWS = 10  # A footer may follow the totals.
_LARGE_GROUP = 100  # Fewer rows may add up by chance.


def refusing_totals(
    blocks: Iterator[Cells], read_again: Callable[[File], Iterable[Cells]], source: FileSource
) -> Iterator[Cells]:
    """The same blocks. A label alone may be a name, so a number must also be its column's sum.

    Small groups show early, and a large one ends the file. So only its first block and its last
    rows are searched.
    """
    if source.keep_totals or any(re.search(_LABEL, text) for text in source.null_values or ()):
        yield from blocks
        return
    first: Cells | None = None
    last: Cells | None = None
    for cells in chain(blocks, [None]):
        if not (cells and last and cells.file == last.file):
            if last and last.tabular:
                for column in _total_in_last_row(last) if last is first else _labelled_end(last):
                    _refuse_sums(last, read_again(last.file), column, source.decimal)
            if (first := cells) and cells.tabular:
                _refuse_subtotals(cells, source.decimal)
        if last := cells:
            yield last


def _refusal(cells: Cells, row: int, name: str) -> DponeError:
    return cells.file.error(
        "AMBIGUOUS_VALUE",
        f"this is a row of totals: its {name!r} is the sum of other rows",
        "Delete such rows. To load them like any other, set source.options.keep_totals to true.",
        cells.line(row),
    )


def _refuse_subtotals(cells: Cells, decimal: str | None) -> None:
    for rows in filter(None, _marked_rows(cells)):
        edges = [-1, *rows, cells.size][: _MOST_GROUPS + 2]
        for name, values in cells.columns.items():
            if not any(NUMBER.fullmatch(text.strip()) for text in _texts(values, rows[:3])):
                continue
            numbers = _numbers(cells, name, decimal).fill_null(0).to_numpy()
            groups = [numbers[start + 1 : end] for start, end in pairwise(edges)]
            for beside in (groups[:-1], groups[1:]):  # A total stands under its rows, or over them.
                if (row := _first_total(numbers, rows, beside)) is not None:
                    raise _refusal(cells, row, name)


def _marked_rows(cells: Cells) -> Iterator[list[int]]:
    """For each column, the rows with a label; then those of only numbers after an empty cell."""
    columns = list(cells.columns.values())
    for values in columns:
        text = text_bytes(values).lower()
        if any(stem in text for stem in _STEMS):
            yield _labels(values)
    if columns and 0 < 2 * columns[0].null_count < cells.size:
        rows = pc.indices_nonzero(columns[0].is_null())[: _MOST_GROUPS + 1].to_pylist()
        if all(NUMBER.fullmatch(text.strip()) for each in columns for text in _texts(each, rows)):
            yield rows


def _texts(values: pa.StringArray, rows: list[int]) -> Iterator[str]:
    return filter(None, values.take(rows).to_pylist())


def _first_total(numbers: np.ndarray, rows: list[int], groups: list[np.ndarray]) -> int | None:
    """Most of the rows must be the sums of their groups, and of more than 1 + 2 = 3."""
    pairs = zip(rows, groups, strict=False)
    judged = [(row, group) for row, group in pairs if np.count_nonzero(group) > 1]
    sums = {
        row: np.count_nonzero(group)
        for row, group in judged
        if numbers[row] and math.isclose(group.sum(), numbers[row], rel_tol=_ROUNDING)
    }
    return min(sums) if 2 * len(sums) > len(judged) and sum(sums.values()) > 2 else None


def _numbers(cells: Cells, name: str, decimal: str | None) -> pa.DoubleArray:
    texts = NumberColumn(name, decimal).normalize(cells.columns[name], cells)
    is_number = pc.match_substring_regex(texts, r"^-?\d*\.?\d+$")
    return pc.if_else(is_number, texts, None).cast(pa.float64())


def _total_in_last_row(cells: Cells) -> list[str]:
    """Under numbers or dates, a label is left to the column's type, which may be declared text."""
    for name, values in cells.columns.items():
        if TOTAL.fullmatch(values[-1].as_py() or ""):
            first = (values[0].as_py() or "").strip()
            return [] if NUMBER.fullmatch(first) or DATE.fullmatch(first) else [name]
    return []


def _labelled_end(cells: Cells) -> list[str]:
    """The columns with a label in the last rows of a file that is larger than a block."""
    return [name for name, values in cells.columns.items() if _labels(values[-_LAST_ROWS:])]


def _labels(values: pa.StringArray) -> list[int]:
    return list(pc.indices_nonzero(pc.match_substring_regex(values, _LABEL)).to_pylist())


def _refuse_sums(last: Cells, blocks: Iterable[Cells], column: str, decimal: str | None) -> None:
    """A label in the last rows may stand by the sum of all rows, or of those since the last one."""
    sums, rows = defaultdict[str, float](float), 0
    marks = defaultdict[str, list[tuple[int, float, float]]](lambda: [(-1, 0, 0)])
    for cells in (each for each in blocks if each.size):
        labels = _labels(cells.columns[column])[-_LAST_ROWS - 1 :]
        for name in cells.columns:
            numbers = _numbers(cells, name, decimal).fill_null(0).to_numpy()
            running = sums[name] + numbers.cumsum()
            marks[name] += [(rows + row, numbers[row], running[row]) for row in labels]
            sums[name] = running[-1]
        rows += cells.size
    for name, each in marks.items():
        for (start, _, before), (row, value, running) in pairwise(each):
            # Two rows are often equal by chance.
            above = [running] * (row > 1) + [running - before] * (row - start > _LARGE_GROUP)
            is_sum = any(math.isclose(total - value, value, rel_tol=_ROUNDING) for total in above)
            if value and is_sum and rows - row <= min(_LAST_ROWS, last.size):
                raise _refusal(last, last.size - (rows - row), name)
