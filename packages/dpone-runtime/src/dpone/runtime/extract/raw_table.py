"""Converts a raw table's rows in SQL, and splits them into accepted and rejected ones."""

from collections.abc import Mapping, Sequence

from dpone.contracts.design import NULL_FLAG
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.clickhouse.widening import widened
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.convert import Conversion, convert
from dpone.runtime.extract.row_gates import offends, queued_gates
from dpone.runtime.sources.changes import OWNER_END, ROW_FILE
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.scan import is_current

_REJECTS = "__dpone__key String, __dpone__reason String, __dpone__row Map(String, Nullable(String))"
_SETTINGS = (
    # Lazy evaluation repeats the work that branches share, which makes a date 40 times as slow.
    "short_circuit_function_evaluation = 'disable', cast_string_to_date_time_mode = 'basic',"
    " precise_float_parsing = 1,"
    # A cast to JSON would drop the offset of a text that looks like a time, and mend 30 February.
    " input_format_try_infer_dates = 0, input_format_try_infer_datetimes = 0"
)


class RawTable:
    """The queries on one raw table. `raw_types` lists the columns that SQL must convert.

    A subquery may give the `rows` in the table's place.
    """

    def __init__(
        self, attempt: Attempt, raw: str, raw_types: Mapping[str, str], rows: str = ""
    ) -> None:
        self._attempt, self._rows = attempt, rows or attempt.schema.sql(raw)
        self._aliases: list[str] = []
        self._columns = {
            field.name: convert(field, raw_types[field.name], attempt.server, self._let)
            if field.name in raw_types
            else Conversion(sql.name(field.name))
            for field in attempt.shape.fields
        }
        self._faults = [
            (column.unfit, f"{name} does not fit {attempt.shape.columns[name].text}")
            for name, column in self._columns.items()
            if column.unfit != "0"
        ]
        values = dict(zip(self._columns, self.values, strict=True))
        self._faults += [
            (str(offends(gate, attempt.shape, values)), f"failed the gate {gate.name}")
            for gate in queued_gates(attempt.step)
        ]
        self._faulty = " OR ".join(f"ifNull({fault}, 0)" for fault, _ in self._faults) or "0"

    @property
    def values(self) -> list[str]:
        return [column.value for column in self._columns.values()]

    def accepted(self, values: Sequence[str]) -> str:
        return self._select(", ".join(values), f"NOT ({self._faulty})")

    def adjusted(self) -> dict[str, int]:
        """Per column, how many values its `on_out_of_range` changed."""
        changed = {n: c.adjusted for n, c in self._columns.items() if c.adjusted != "0"}
        if not changed:
            return {}
        counting = self.accepted([f"countIf({condition})" for condition in changed.values()])
        [counts] = self._attempt.schema.client.query(counting)
        return {name: count for name, count in zip(changed, counts, strict=True) if count}

    def reject(self, table: str | None) -> str:
        """Add the rejected rows to this table or a new one. With no dead-letter queue, fail."""
        if self._attempt.step.target.max_rejected_rows is None:
            raise self._explain_unfit()
        reasons = ", ".join(
            f"ifNull({fault}, 0), {sql.literal(why)}" for fault, why in self._faults
        )
        texts = ", ".join(
            f"{sql.literal(field.name)}, toNullable({self._text(field)})"
            for field in self._attempt.shape.fields
        )
        keys = [self._columns[name] for name in self._attempt.step.target.strategy.unique_key]
        key = "''"
        if keys:
            broken = " OR ".join(f"ifNull({column.unfit}, 0)" for column in keys)
            key = f"if({broken}, '', toString(tuple({', '.join(column.value for column in keys)})))"
        scratch = self._attempt.scratch
        definition = f"({_REJECTS}) {scratch.schema.merge_tree()}"
        table = table or scratch.create(f"rejects_{len(scratch.rows)}", definition)
        select = self._select(f"{key}, multiIf({reasons}, ''), map({texts})", self._faulty)
        scratch.insert(table, select)
        return table

    def explain_failure(self, error: ClickHouseError) -> DponeError:
        """A composite that does not parse fails the whole statement. This finds its column."""
        for field in self._attempt.shape.fields if error.exit_code == Exit.INVALID else ():
            if field.type.family == "composite":
                probe = f"max(length(toString({self._columns[field.name].value})))"
                try:
                    self._attempt.schema.client.command(self._select(probe, "1"))
                except ClickHouseError as own:
                    if own.number == error.number:
                        cause = str(own).partition(": ")[2].strip(". ")
                        return unfit(self._attempt, field, [cause])
        return error

    def _text(self, field: Field) -> str:
        """A good value is always printed one way, so the queue can recognise a repeated row."""
        column, given = self._columns[field.name], f"toString({sql.name(field.name)})"
        if field.type.family == "composite":
            return given
        bad = f"ifNull({column.unfit}, 0) OR ifNull({column.adjusted}, 0)"
        return f"if({bad}, {given}, {sql.as_text(column.value, field.type)})"

    def unfit_values(self, name: str) -> tuple[int, list[str]]:
        """How many of a column's values do not fit, and a few of those that are not NULL."""
        if (condition := self._columns[name].unfit) == "0":
            return 0, []
        shown = f"substringUTF8(toString({sql.name(name)}), 1, 100)"
        [(count, examples)] = self._attempt.schema.client.query(
            self._select(f"count(), groupUniqArray(3)({shown})", condition)
        )
        return count, sorted(map(repr, examples))

    def _explain_unfit(self) -> DponeError:
        found = ((field, *self.unfit_values(field.name)) for field in self._attempt.shape.fields)
        return DponeError(
            *(
                problem.model_copy(update={"path": self._file_with_unfit(field.name)})
                for field, count, shown in found
                if count
                for problem in unfit(self._attempt, field, shown).problems
            )
        )

    def _file_with_unfit(self, name: str) -> str | None:
        """Known if the rows name their files."""
        sink, own = self._attempt.step.target, self._attempt.step.source.file_options.file_column
        column = sink.name_of(own) if own else ROW_FILE
        if column not in self._columns:
            return None
        first = self._select(f"min({sql.name(column)})", self._columns[name].unfit)
        return str(self._attempt.schema.value(first) or "").rpartition(OWNER_END)[2] or None

    def _let(self, expression: str) -> str:
        alias = f"__dpone__{len(self._aliases)}"
        self._aliases.append(f"({expression}) AS {alias}")
        return alias

    def _select(self, values: str, where: str) -> str:
        aliases = f"WITH {', '.join(self._aliases)} " if self._aliases else ""
        return f"{aliases}SELECT {values} FROM {self._rows} WHERE {where} SETTINGS {_SETTINGS}"


def unfit(attempt: Attempt, field: Field, examples: Sequence[str]) -> DponeError:
    """The error for values that a column cannot take. With no examples, they are NULLs."""
    name, to = field.name, field.type
    retype = f"Set sink.options.column_types.{name} to"
    allow_null = f"{retype} a Nullable type"
    if attempt.step.target.contracted:
        retype = f"In the contract, give {name}"
        allow_null = f"In the contract, make {name} optional"
    if not examples:
        aside = ", or set those rows aside with sink.options.dlq.enabled: true"
        if to.element and not field.key:
            # The column for the flag keeps a NULL array apart from an empty one.
            flag = name + NULL_FLAG
            allow_null = f"{retype} String"
            if attempt.step.target.contracted and flag not in attempt.shape.columns:
                allow_null = f"To allow a NULL array, add the boolean {flag} to the contract"
            aside = ""
        return failure(
            "DPONE_NULL_NOT_ALLOWED",
            f"The column {name} is NULL in some rows, but it is {to.text} in the target.",
            f"{allow_null}{aside}.",
            stage="stage",
        )
    span, spelling = "", ""
    if to.temporal:
        span = " (from {} to {})".format(*(limit.date() for limit in attempt.server.span(to)))
        if not is_current(attempt.step):
            spelling = "If they are dates in another spelling, set source.options.date_format,"
            spelling += ' as in "%d/%m/%Y". '
    loss = f', or accept the loss with sink.options.on_out_of_range.{name}: clamp or "null"'
    fix = f"{retype} a type that holds them (String holds any)"
    fix += "" if to.family == "composite" else loss
    if not field.source.unchecked and (wider := widened(to, field.source_type)) != to:
        fix = fix if field.declared else f"{retype} {wider.base}, which keeps the table's rows"
    return failure(
        "DPONE_VALUE_OUT_OF_RANGE",
        f"The column {name} has values that {to.base}{span} cannot hold exactly:"
        f" {', '.join(examples)}.",
        f"{spelling}{fix}.",
        stage="stage",
    )
