"""Quality gates: checks that a load must pass before the target changes."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from itertools import islice

from dpone.contracts.errors import Problem, failure
from dpone.contracts.plan import VALID_TO, Gate, Table
from dpone.contracts.run import GateResult
from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.extract.lineage import is_current_row
from dpone.runtime.extract.row_gates import ROW_LEVEL, offends

EXAMPLES = 3
# In what a gate found, values of rows come only after this. The site shows all before it.
SUCH_AS = ", such as "
# Their verdicts follow from the rows and the target alone, and not from the time or other tables.
REPEATABLE = (*ROW_LEVEL, "unique", "row_count_reconciliation", "max_shrink")
_OLD_ROWS = " Rows that were loaded earlier count too: if the source has lost them, delete them."


def run_gates(extracted: Extracted, candidate: str | None) -> tuple[GateResult, ...]:
    """They judge the staged rows, and the target as it will be: the `candidate`, if any."""
    step = extracted.attempt.step
    return tuple(
        GateResult(
            name=gate.name, type=gate.type, severity=gate.severity, passed=not fault, detail=fault
        )
        for gate in step.gates
        for fault in [_CHECKS[gate.type](gate, extracted, candidate or step.target.table.name)]
    )


def problems(results: Iterable[GateResult], severity: str) -> tuple[Problem, ...]:
    return tuple(
        failure(
            "DPONE_GATE_FAILED",
            f"The gate {result.name} failed: {result.detail}.",
            "Correct the source's rows, or change the gate under quality.gates."
            + _OLD_ROWS * (result.type == "relationships"),
            stage="gates",
        )
        .problems[0]
        .model_copy(update={"severity": "error" if severity == "error" else "warning"})
        for result in results
        if not result.passed and result.severity == severity
    )


def examples(attempt: Attempt, selects: Sequence[str], columns: Sequence[str]) -> str:
    """A few of the queries' rows, such as `id=7; id=9`."""
    shown = ", ".join(f"substringUTF8(toString({sql.name(name)}), 1, 60)" for name in columns)
    query = attempt.schema.client.query
    rows = (
        row for each in selects for row in query(f"SELECT {shown} FROM ({each}) LIMIT {EXAMPLES}")
    )
    return "; ".join(
        ", ".join(f"{n}={'NULL' if v is None else v}" for n, v in zip(columns, row, strict=True))
        for row in islice(rows, EXAMPLES)
    )


def repeated(
    attempt: Attempt, select: str, columns: Sequence[str], rows: int, having: str = "count() > 1"
) -> list[str]:
    """Queries for the values that occur more than once in at most that many `rows`."""
    names = sql.names(columns)
    slices = attempt.scratch.sliced(select, columns, rows)
    return [f"SELECT {names} FROM {each} GROUP BY {names} HAVING {having}" for each in slices]


def _offenders(attempt: Attempt, selects: Sequence[str], columns: Sequence[str], what: str) -> str:
    count = sum(attempt.schema.value(f"SELECT count() FROM ({each})") for each in selects)
    return _rows(count, what) + SUCH_AS + examples(attempt, selects, columns) if count else ""


def _rows(count: int, what: str = "row") -> str:
    return f"{count:,} {what}{'s' * (count != 1)}"


def _row_level(gate: Gate, extracted: Extracted, result: str) -> str:
    attempt = extracted.attempt
    identity = attempt.step.target.strategy.unique_key or attempt.shape.names[:1]
    condition = offends(gate, attempt.shape, {})
    query = f"SELECT * FROM {attempt.schema.sql(extracted.staged.table)} WHERE {condition}"
    columns = list(dict.fromkeys([*identity, *gate.columns]))
    return _offenders(attempt, [query], columns, "offending row")


def _unique(gate: Gate, extracted: Extracted, result: str) -> str:
    attempt, names = extracted.attempt, sql.names(gate.columns)
    known = " AND ".join(f"{sql.name(name)} IS NOT NULL" for name in gate.columns)
    ours = f"FROM {attempt.schema.sql(extracted.staged.table)} WHERE {known}"
    theirs = f"FROM {attempt.current(result)} WHERE {known}"
    select, rows, having = f"SELECT {names} {ours}", extracted.staged.rows, "count() > 1"
    if result != extracted.staged.table:
        if attempt.scratch.slice_count(select, rows) == 1:
            select, rows = f"SELECT {names} {theirs} AND ({names}) IN ({select})", 0
        else:
            select = (
                f"SELECT {names}, 0 AS __dpone__kept {ours} UNION ALL SELECT {names}, 1 {theirs}"
            )
            rows += attempt.schema.count(result)
            having = "sum(__dpone__kept) > 1 AND min(__dpone__kept) = 0"
    selects = repeated(attempt, select, gate.columns, rows, having)
    return _offenders(attempt, selects, gate.columns, "repeated value")


def _min_rows(gate: Gate, extracted: Extracted, result: str) -> str:
    rows, least = extracted.staged.rows, gate.threshold or 0
    return f"the load has {_rows(rows)}, and needs {least:,}" if rows < least else ""


def _freshness(gate: Gate, extracted: Extracted, result: str) -> str:
    attempt, name = extracted.attempt, gate.columns[0]
    of = attempt.shape.columns[name]
    if not of.temporal:
        return f"{name} is a {of.base}, not a date or time"
    seconds = f"toUnixTimestamp64Second(toDateTime64({sql.name(name)}, 0, 'UTC'))"
    # A time far ahead is a mistake, and would keep the table fresh for ever.
    newest = attempt.schema.value(
        f"SELECT maxOrNull({seconds}) FROM {attempt.current(result)}"
        f" WHERE {seconds} <= {attempt.server.now + 86400}"
    )
    if newest is None:
        return f"no row has a past {name}"
    age = attempt.server.now - newest - (86400 if of.family == "date" else 0)
    allowed = gate.max_age_seconds or 0
    if age <= allowed:
        return ""
    return f"the newest {name} is {timedelta(seconds=age)} old, past {timedelta(seconds=allowed)}"


def _reconciliation(gate: Gate, extracted: Extracted, result: str) -> str:
    source, arrived = extracted.source_rows, extracted.staged.read
    if type(source) is not int or source < 0:
        return "the source gave no exact row count"
    return f"the source has {_rows(source)}, but {arrived:,} arrived" if source != arrived else ""


def _custom_sql(gate: Gate, extracted: Extracted, result: str) -> str:
    attempt = extracted.attempt
    staged = f"SELECT * FROM {attempt.schema.sql(extracted.staged.table)}"
    query = f"WITH staged AS ({staged}) SELECT * FROM ({gate.sql}\n)"
    columns = [row[0] for row in attempt.schema.client.query(f"DESCRIBE ({query})")]
    return _offenders(attempt, [query], columns[:4], "offending row")


def _relationships(gate: Gate, extracted: Extracted, result: str) -> str:
    """Judges old rows too, since the row that one points to may have gone since it was loaded."""
    attempt, to = extracted.attempt, gate.to
    assert to
    # A table that refers to itself is judged as it will be.
    parent = attempt.schema.table(result) if to == attempt.step.target.table else to
    if not (has := _columns_of(attempt, parent)):
        return f"{to} does not exist, so it must be loaded first"
    if unknown := [name for name in gate.fields if name not in has]:
        return f"{to} has no column {unknown[0]}"
    names, fields = sql.names(gate.columns), sql.names(gate.fields)
    known = " AND ".join(f"{sql.name(name)} IS NOT NULL" for name in gate.columns)
    rows = f"SELECT {names} FROM {attempt.current(result)} WHERE {known}"
    current = f"{VALID_TO} IS NULL" if VALID_TO in has else "1"
    # Only this table's distinct values are held in memory, however large the other table is.
    distinct = attempt.schema.value(f"SELECT uniq({names}) FROM ({rows})")
    selects = [
        f"SELECT * FROM {each} WHERE ({names}) NOT IN (SELECT {fields} FROM {sql.table(parent)}"
        f" WHERE {current} AND ({fields}) IN (SELECT * FROM {each}))"
        for each in attempt.scratch.sliced(rows, gate.columns, distinct)
    ]
    fault = _offenders(attempt, selects, gate.columns, "row")
    return fault and f"{to} has no match for {fault}"


def _max_shrink(gate: Gate, extracted: Extracted, result: str) -> str:
    attempt, target = extracted.attempt, extracted.attempt.step.target
    if result == target.table.name or not _columns_of(attempt, target.table):
        return ""
    current = is_current_row(target)
    before, after = (attempt.schema.count(name, current) for name in (target.table.name, result))
    if (before - after) * 100 <= before * Decimal(str(gate.percent)):
        return ""
    lost = f"{1 - after / before:.1%} of its rows, from {before:,} to {after:,}"
    return f"{target.table} would lose {lost}, and may lose {gate.percent:g}%"


def _columns_of(attempt: Attempt, table: Table) -> list[str]:
    """Empty if there is no such table."""
    where = f"database = {sql.literal(table.schema_name)} AND table = {sql.literal(table.name)}"
    return list(attempt.schema.value(f"SELECT groupArray(name) FROM system.columns WHERE {where}"))


_CHECKS: dict[str, Callable[[Gate, Extracted, str], str]] = {
    **dict.fromkeys(ROW_LEVEL, _row_level),
    "unique": _unique,
    "min_rows": _min_rows,
    "freshness": _freshness,
    "row_count_reconciliation": _reconciliation,
    "custom_sql": _custom_sql,
    "relationships": _relationships,
    "max_shrink": _max_shrink,
}
