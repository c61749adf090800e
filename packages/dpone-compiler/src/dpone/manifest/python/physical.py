"""Turns the logical steps that feed a sink into one source for the plan."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from dpone.contracts.lexer import quoted, tokenize
from dpone.contracts.model_sql import held_to, with_inputs
from dpone.contracts.plan import (
    ConnectionRef,
    Function,
    Port,
    PythonSource,
    QuerySource,
    Source,
    Table,
)
from dpone.manifest.grammar import process
from dpone.manifest.python.graph import Computed, Rows, Stored
from dpone.manifest.python.masked import input_columns_behind
from dpone.manifest.python.module import Module
from dpone.manifest.python.step_sql import step_sql, together
from dpone.manifest.python.transformations import as_json
from dpone.manifest.reading.validation import validate
from dpone.manifest.sql.tables import tables_read
from dpone.manifest.steps.scope import Scope
from dpone.manifest.steps.source import OPTIONS, source_of
from dpone.manifest.templates.filling import filled


@dataclass(frozen=True)
class Lowering:
    """`kept` are rows that another process has put in a table. `fuse` nests adjacent SQL steps."""

    module: Module
    scope: Scope
    kept: Mapping[Rows, Stored]
    fuse: bool = True
    sql: dict[Computed, tuple[str, set[Table]] | None] = field(default_factory=dict)

    def source(
        self, rows: Rows, masked: Collection[str] = (), *, last: bool = True
    ) -> Source | None:
        """The plan's source for these rows. Returns None after reporting a mistake.

        The `masked` columns must not reach ClickHouse in clear, even in a work table.
        """
        rows = self.kept.get(rows, rows)
        if isinstance(rows, Stored):
            return _stored(rows, self.scope)
        ports, hidden = [], input_columns_behind(rows, masked)
        for name, model in rows.of.inputs.items():
            feeder = self.kept.get(rows.inputs[name], rows.inputs[name])
            if source := self.source(feeder, hidden[name], last=False):
                ports.append(
                    Port(name=name, feeder=feeder.name, source=source, columns=model.columns)
                )
        sources = {port.name: port.source for port in ports}
        if len(ports) < len(rows.inputs) or not _keeps_cursor(rows, sources, self.scope):
            return None
        functions, query = self._functions(rows), None
        if rows.of.sql or rows.portable:
            if not (own := self._own_query(rows, last=last)):
                return None
            query = self._nested(rows, own, ports) if self.fuse else None
            if query and not functions:
                return query
            if not query:
                here = {p.name: _in_sql(p.source, own.connection) for p in ports if hidden[p.name]}
                if not (staged := [name for name, source in here.items() if not source]):
                    ports = [
                        p.model_copy(update={"source": here.get(p.name, p.source)}) for p in ports
                    ]
                    kind = "sql" if rows.of.sql else "portable"
                    functions.append(Function(engine="sql", name=kind, query=own))
                elif not rows.of.functions:
                    self._refuse_staging(rows, staged[0], hidden[staged[0]])
                    return None
        first = ports[0].source
        return PythonSource(
            name=rows.name,
            inputs=tuple(ports),
            parameters={name: as_json(value) for name, value in rows.parameters.items()},
            decimals=tuple(name for name, kind in rows.of.parameters.items() if "Decimal" in kind),
            output=rows.output,
            model=rows.model.columns,
            parts={part.output: part.model.columns for part in rows.parts},
            functions=tuple(sorted(functions, key=lambda function: function.engine)),
            query=query,
            code_sha256=self.module.files.digest,
            cursor=first.cursor,
            lookback_seconds=first.lookback_seconds,
            changes=first.changes,
        )

    def _functions(self, rows: Computed) -> list[Function]:
        functions, portable = list(rows.of.functions), rows.of.portable
        # A view is SQL in every environment.
        view = self.scope.data.child("sink").child("strategy").get("mode") == "view"
        if portable and not view and not any(each.engine == "pyspark" for each in functions):
            name = self.module.callable_name(portable)
            functions.append(Function(engine="pyspark", name=name, portable=True))
        return functions

    def _own_query(self, rows: Computed, *, last: bool) -> QuerySource | None:
        """The step alone, on its sink's server. The sink itself checks the last step's rows."""
        if rows not in self.sql:
            self.sql[rows] = (together if rows.parts else step_sql)(rows, self.scope)
        if not (found := self.sql[rows]):
            return None
        sql, reads = found
        sink = self.scope.data.child("sink")
        name = sink.get("connection_ref") or sink.get("connection_id")
        return QuerySource(
            connection=ConnectionRef(
                name=str(name), type="clickhouse", airflow=not sink.get("connection_ref")
            ),
            sql=f"SELECT {', '.join(map(quoted, rows.model.names))} FROM ({sql})"
            if last
            else held_to(rows.model.columns, sql, f"the output {rows.output} of {rows.name}"),
            reads=tuple(sorted((table for table in reads if table.schema_name), key=str)),
        )

    def _nested(self, rows: Computed, own: QuerySource, ports: list[Port]) -> QuerySource | None:
        """The step's SQL, with each input as a named subquery, if all are on one ClickHouse."""
        queries = [query for port in ports if (query := port.source.as_query())]
        connections = {query.connection for query in queries}
        if len(queries) < len(ports) or len(connections) > 1:
            return None
        reads, inputs = set(own.reads), {}
        for port, query in zip(ports, queries, strict=True):
            # A table source does not list the tables that its predicate reads.
            reads |= {*query.reads, *tables_read(tokenize(query.sql, "clickhouse"), "clickhouse")}
            feeder = self.kept.get(rows.inputs[port.name], rows.inputs[port.name])
            checked = feeder.model if isinstance(feeder, Computed) or feeder.gated else None
            known = checked and all(column in checked.columns for column in port.columns)
            where = f"the input {port.name} of {rows.name}"
            inputs[port.name] = held_to(port.columns, query.sql, where, rules=not known)
        stages = [stage for query in queries for stage in query.stages]
        return QuerySource(
            connection=connections.pop(),
            sql=with_inputs(own.sql, inputs),
            reads=tuple(sorted((table for table in reads if table.schema_name), key=str)),
            server_side=any(query.server_side for query in queries),
            stages=tuple(dict.fromkeys([*stages, rows.name])),
        )

    def _refuse_staging(self, rows: Computed, port: str, columns: Collection[str]) -> None:
        self.scope.inputs.problems.add(
            "DPONE_STEP_UNRUNNABLE",
            rows.mark,
            f"'{rows.name}' runs in ClickHouse, so its input {port} would be staged there in clear,"
            f" though the sink may mask what is made of {', '.join(sorted(columns))}.",
            "Move the mask to a Sink that loads the input, and wire the step to that sink. Or give"
            " the step a polars or pandas implementation.",
        )


def _in_sql(source: Source, here: ConnectionRef) -> Source | None:
    """The same rows, such that they are staged in no environment. None if they must be."""
    if query := source.as_query():
        return query if query.connection == here else None
    return source.with_only_sql()


def _stored(rows: Stored, scope: Scope) -> Source | None:
    keys = filled(rows.keys, rows.keys.mark, scope.values, scope.inputs)
    written, keys = validate(process.Source, keys, scope.inputs.problems)
    if written is None or rows.model is None:
        return None
    own = replace(scope, data=scope.data.put("source", keys, keys.mark))
    unused = ["columns", "exclude_columns", "hooks"]
    unused += ["incremental_column"] if written.type == "file" else []
    own.unused(OPTIONS, written.options, unused, "in a source that a step reads")
    if written.options.changes == "log":
        fix = "Load the source with a Sink, and wire the step to that sink."
        own.refuse((*OPTIONS, "changes"), "A step cannot read a log.", fix)
        return None
    if written.options.changes and not written.options.incremental_column:
        own.unused(OPTIONS, written.options, ["changes"], "without incremental_column")
        return None
    source = source_of(own, written).source
    return source and source.model_copy(update={"columns": rows.model.names, "hashed": rows.hashed})


def _keeps_cursor(rows: Computed, sources: dict[str, Source], scope: Scope) -> bool:
    """A cursor passes only through a step that treats each row on its own."""
    for port, source in sources.items():
        if source.cursor and (cause := _needs_all_rows(rows, port, source.cursor)):
            scope.inputs.problems.add(
                "DPONE_STEP_NOT_INCREMENTAL",
                rows.mark,
                f"'{rows.name}' would see only the rows of {port} with a new {source.cursor},"
                f" but {cause}.",
                "Load the source with a Sink, and wire the step to that sink.",
            )
            return False
    return True


def _needs_all_rows(rows: Computed, port: str, cursor: str) -> str | None:
    of = rows.of
    if len(of.inputs) > 1:
        return "it has several inputs, and a row whose match comes later would not be read again"
    if of.grouping:
        return f"it calls {of.grouping}(), which would give the result of a part"
    if of.sql or of.portable or not all(function.batches for function in of.functions):
        return "not every implementation takes each row by itself, with batches=True"
    given = {(column.name, column.type) for column in of.inputs[port].columns}
    if not any(c.name == cursor and (c.name, c.type) in given for c in rows.model.columns):
        return f"{cursor} is not in both its input and its output, in one type"
    return None
