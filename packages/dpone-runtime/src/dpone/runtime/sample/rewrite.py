"""Turns steps into ones that write only temporary tables, and read each other's samples."""

from collections.abc import Iterator, Mapping, Sequence

from dpone.contracts.plan import ConnectionRef, Source, Step, Table
from dpone.contracts.redirect import redirected_source
from dpone.runtime.extract.row_gates import ROW_LEVEL


def harmless(steps: Sequence[Step], home: str) -> Iterator[tuple[Step, Step, dict[str, str]]]:
    """Yields each step, a copy that writes under `home`, and the tables that the copy reads."""
    schemas = list(dict.fromkeys(step.target.table.schema_name for step in steps))
    written: dict[str, dict[Table, Table]] = {}
    for step in steps:
        target, real = step.target, step.target.table
        table = Table(schema_name=f"{home}_{schemas.index(real.schema_name)}", name=real.name)
        written.setdefault(target.connection.name.upper(), {})[real] = table
        # SQL that reads its own target reads the temporary one, as on a first run.
        source, read = _redirected(step.source, written)
        # A join with a sample loses matches, so neither NULLs nor an empty result prove a fault.
        derived = "sample" in read.values() or source.runs_python
        strategy = target.strategy.model_copy(update={"allow_empty": True} if derived else None)
        if strategy.mode == "view":  # A view would show every row, and a table holds the first few.
            strategy = strategy.model_copy(update={"mode": "full_refresh"})
        temporary = {"table": table, "strategy": strategy, "state_schema": home, "audit": False}
        changes = {
            "source": source,
            "target": target.model_copy(update=temporary),
            "gates": tuple(g for g in step.gates if g.type in ROW_LEVEL and not derived),
            # Even a SELECT can call a function that writes.
            "pre_hooks": (),
            "post_hooks": (),
        }
        yield step, step.model_copy(update=changes), read


def _redirected(
    source: Source, written: Mapping[str, Mapping[Table, Table]]
) -> tuple[Source, dict[str, str]]:
    """The source with earlier steps' samples in place of their targets, and what it then reads."""
    read = dict.fromkeys([*source.paths, *(str(table) for _, table in source.tables)], "real")

    def database_of(ref: ConnectionRef, table: Table) -> str:
        if sample := written.get(ref.name.upper(), {}).get(table):
            read[str(table)] = "sample"
        return (sample or table).schema_name

    return redirected_source(database_of, source), read
