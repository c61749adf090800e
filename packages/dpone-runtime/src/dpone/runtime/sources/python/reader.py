"""A step as a source: passes its inputs to its function or its SQL, and yields Arrow batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dpone.contracts.errors import DponeError, failure
from dpone.contracts.model_sql import held_to, with_inputs
from dpone.contracts.plan import DataColumn, Port, PythonSource, QuerySource, Source
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.sources.python.program import Code, Provided
from dpone.runtime.sources.python.spark import to_spark
from dpone.runtime.sources.python.staging import Staging
from dpone.runtime.sources.python.values import (
    BATCH_ROWS,
    ModelMismatch,
    arrow_column,
    broken_rule,
    converted,
)
from dpone.runtime.sources.source import Column, Reader, Window

_CORRECT = "Correct the rows or the function, or change the Data model to match."


@contextmanager
def open_any(
    source: Source,
    code: Callable[[], Code],
    open_stored: Callable[[Source], AbstractContextManager[Reader]],
    staging: Staging,
) -> Iterator[Reader]:
    """Opens a source that has one implementation left for each logical step.

    `code` imports the pipeline's Python, and is called only for a step that needs it.
    """
    with ExitStack() as stack:
        stack.callback(staging.close)
        if isinstance(source, PythonSource):
            steps = _StepReader(source, code, open_stored, staging, stack)
            if not source.functions[0].query:
                yield steps
                return
            source = steps.staged_query(source)
        yield stack.enter_context(open_stored(source))


def open_without_python(
    source: Source,
    open_stored: Callable[[Source], AbstractContextManager[Reader]],
    staging: Staging,
) -> AbstractContextManager[Reader]:
    """Runs a source's steps only if all are SQL. `open_stored` refuses any others."""

    def never() -> Code:
        raise AssertionError("SQL steps need no Python.")

    if isinstance(source, PythonSource) and all(each.query for each in source.all_functions):
        return open_any(source, never, open_stored, staging)
    return open_stored(source)


@dataclass
class _StepReader:
    source: PythonSource
    import_code: Callable[[], Code]
    open_stored: Callable[[Source], AbstractContextManager[Reader]]
    staging: Staging
    stack: ExitStack
    # A source that feeds several inputs is opened once, so that all see one snapshot.
    readers: dict[Source, Reader] = field(default_factory=dict)

    @cached_property
    def code(self) -> Code:
        return self.import_code()

    @cached_property
    def provided(self) -> Provided:
        return dict(self.code.lasting)

    def staged_query(self, step: PythonSource) -> QuerySource:
        """A SQL step's whole query, once the inputs that are elsewhere have been staged."""
        own, here, inputs = step.functions[0].query, self.staging.target.connection, {}
        assert own
        for port in step.inputs:
            where, source = f"the input {port.name} of {step.name}", port.source
            if not source.is_sql_on(here):
                rows = self.staging.select_of(port.columns, self._input(port, step, None), where)
                inputs[port.name] = held_to(port.columns, rows, where, rules=False)
                continue
            query = (
                self.staged_query(source) if isinstance(source, PythonSource) else source.as_query()
            )
            assert query
            inputs[port.name] = held_to(port.columns, query.sql, where)
        return QuerySource(connection=here, sql=with_inputs(own.sql, inputs))

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        return [arrow_column(column)[1] for column in self.source.model]

    @property
    def lacks_snapshot(self) -> bool:
        return bool(
            self.source.changes and getattr(self._with_cursor()[0], "lacks_snapshot", False)
        )

    def ceiling(self, cursor: Column) -> str | None:
        reader, columns = self._with_cursor()
        return reader.ceiling(columns[cursor.name])

    def _with_cursor(self) -> tuple[Reader, dict[str, Column]]:
        """The input that the cursor comes from."""
        port = self.source.inputs[0]
        while isinstance(port.source, PythonSource):
            port = port.source.inputs[0]
        return self._open_input(port)

    def estimate(self) -> int | None:
        return None

    def read(self, columns: Sequence[Column], window: Window | None) -> Iterator[pa.RecordBatch]:
        # Staging and the gates check the model's rules here, so that bad rows can be set aside.
        for table in self._outputs(self.source, window):
            yield from table.select([column.name for column in columns]).to_batches(BATCH_ROWS)

    def count(self, window: Window | None) -> int | None:
        return None

    def _outputs(self, step: PythonSource, window: Window | None) -> Iterator[pa.Table]:
        [function], (first, *others) = step.functions, step.inputs
        whole = {port.name: self._read_all(port, step) for port in others}
        called = self.code.function(function.name)
        pieces = (
            self._input(first, step, window) if function.batches else [self._read_all(first, step)]
        )
        for piece in pieces:
            with self.code.user_code(function.name):
                tables = {first.name: piece, **whole}
                frames = {name: self._frame(rows, function.engine) for name, rows in tables.items()}
                result = self.code.call(
                    called, self.provided, self.stack, **frames, **_parameters(step)
                )
                given = result if isinstance(result, dict) else {step.output: result}
                models = step.parts or {step.output: step.model}
                tables = {output: _from_frame(given.get(output)) for output in models}
            for output, model in models.items():
                where = f"the output {output} of {step.name}"
                if function.engine == "polars":
                    _require_scales(tables[output], model, where)
                tables[output] = _as_model(tables[output], model, where)
            table = _together(tables, step, self.staging) if step.parts else tables[step.output]
            if step is not self.source:
                _require_rules(table, step.model, where)
            cursor = step.cursor
            if cursor and not pc.all(pc.is_in(table[cursor], piece[cursor]), min_count=0).as_py():
                raise _mismatch(cursor, where, "was changed, but it is the incremental_column")
            yield table

    def _read_all(self, port: Port, step: PythonSource) -> pa.Table:
        schema = pa.schema((column.name, arrow_column(column)[0]) for column in port.columns)
        return pa.concat_tables([schema.empty_table(), *self._input(port, step, None)])

    def _input(self, port: Port, step: PythonSource, window: Window | None) -> Iterator[pa.Table]:
        where = f"the input {port.name} of {step.name}"
        names = [column.name for column in port.columns]
        if isinstance(port.source, PythonSource) and not port.source.functions[0].query:
            tables = (table.select(names) for table in self._outputs(port.source, window))
        else:
            reader, columns = self._open_input(port)
            if not columns:
                return
            window = window and replace(window, cursor=columns[window.cursor.name])
            batches = reader.read([columns[name] for name in names], window)
            tables = (
                _as_model(pa.table(batch), port.columns, where, parsing=True) for batch in batches
            )
        for table in tables:
            _require_rules(table, port.columns, where)
            if table.num_rows:
                yield table

    def _open_input(self, port: Port) -> tuple[Reader, dict[str, Column]]:
        """The input's reader and columns. There are no columns if no file matches."""
        source = port.source
        if isinstance(source, PythonSource):
            source = self.staged_query(source)
        if source not in self.readers:
            self.readers[source] = self.stack.enter_context(self.open_stored(source))
        reader = self.readers[source]
        described = reader.describe({c.name: arrow_column(c)[1].type or "" for c in port.columns})
        columns = {column.name: column for column in described}
        for wanted in port.columns if columns else ():
            found = columns.get(wanted.name)
            if found is None or found.type is None:
                fault = f"has the type {found.source_type}" if found else "is missing"
                raise _mismatch(wanted.name, port.feeder, fault)
            # Decimals travel as text, which would be read as the nearest float.
            if (parse(found.type).family, parse(wanted.type).family) == ("decimal", "float"):
                raise _mismatch(wanted.name, port.feeder, f"is {found.source_type}, not a float")
        return reader, columns

    def _frame(self, table: pa.Table, engine: str) -> Any:
        if engine == "pyspark":
            return to_spark(self.code.spark, table)
        if engine == "polars":
            import polars

            return polars.from_arrow(table)
        import pandas

        # NumPy's types would turn integers beside a NULL into floats.
        return table.to_pandas(types_mapper=pandas.ArrowDtype)


def _together(outputs: Mapping[str, pa.Table], step: PythonSource, staging: Staging) -> pa.Table:
    """Several outputs as one table. Each row fills the columns of its own, and no others."""

    def nothing(column: DataColumn, rows: int) -> pa.Array:
        of = arrow_column(column)[0]
        empty: object = [] if pa.types.is_list(of) else staging.text_for_nothing(column.type)
        return pa.repeat(pa.scalar(empty, of), rows)

    pieces = []
    for output, table in outputs.items():
        arrays = [
            table[column.name] if part == output else nothing(column, len(table))
            for part, model in step.parts.items()
            for column in model
        ]
        names = [column.name for column in step.model]
        pieces.append(pa.table([pa.repeat(output, len(table)), *arrays], names=names))
    return pa.concat_tables(pieces)


def _parameters(step: PythonSource) -> dict[str, object]:
    """Each call gets lists of its own."""

    def given(name: str, value: Any) -> object:
        if isinstance(value, list):
            return [given(name, each) for each in value]
        return Decimal(value) if name in step.decimals else value

    return {name: given(name, value) for name, value in step.parameters.items()}


def _from_frame(result: Any) -> pa.Table:
    library = type(result).__module__.partition(".")[0], type(result).__name__
    if library in (("polars", "DataFrame"), ("polars", "LazyFrame")):
        return result.lazy().collect().to_arrow()
    if library == ("pandas", "DataFrame"):
        return pa.Table.from_pandas(result, preserve_index=False)
    if library == ("pyspark", "DataFrame"):
        return result.toArrow()
    raise TypeError(f"it gave {library[1]}, not a DataFrame or a dict of one for each output")


def _as_model(
    table: pa.Table, model: Sequence[DataColumn], where: str, *, parsing: bool = False
) -> pa.Table:
    arrays = {}
    for column in model:
        name, to = column.name, arrow_column(column)[0]
        if name not in table.column_names:
            raise _mismatch(name, where, f"is missing; there are: {', '.join(table.column_names)}")
        try:
            arrays[name] = converted(table[name], to, parsing=parsing)
        except ModelMismatch as mismatch:
            raise _mismatch(name, where, str(mismatch)) from None
    if extra := [name for name in table.column_names if name not in arrays]:
        raise _mismatch(extra[0], where, "is not in its model")
    return pa.table(arrays)


def _require_scales(table: pa.Table, model: Sequence[DataColumn], where: str) -> None:
    """Polars makes 1.05 * 1.19 into 1.25, which a wider column would show as an exact 1.2500."""
    wanted = {column.name: getattr(arrow_column(column)[0], "scale", 0) for column in model}
    for given in table.schema:
        if pa.types.is_decimal(given.type) and given.type.scale < wanted.get(given.name, 0):
            raise _mismatch(
                given.name,
                where,
                f"has {given.type.scale} decimal places, not {wanted[given.name]}",
                "Polars rounds a product or quotient to the places of its operands. Cast one"
                f" first: .cast(pl.Decimal(38, {wanted[given.name]}))",
            )


def _require_rules(table: pa.Table, model: Sequence[DataColumn], where: str) -> None:
    for column in model:
        if fault := broken_rule(table[column.name], column):
            raise _mismatch(column.name, where, fault)


def _mismatch(column: str, where: str, fault: str, fix: str = _CORRECT) -> DponeError:
    message = f"In {where}, the column {column} {fault}."
    return failure("DPONE_DATA_MISMATCH", message, fix, stage="python")
