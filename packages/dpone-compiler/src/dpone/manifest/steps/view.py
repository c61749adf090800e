"""`mode: view`, refused where there is no query to store, and the keys that only a table has."""

from dpone.contracts.plan import Source, Target
from dpone.manifest.grammar.process import Process
from dpone.manifest.steps.interval import reads_an_interval
from dpone.manifest.steps.scope import Scope

_MODE = ("sink", "strategy", "mode")
_WHY = "for a view, which stores no rows"
# The keys that still mean something, in each block.
_USED = {
    ("sink", "options"): ("load_governance", "hooks"),
    ("source", "options"): ("query", "columns", "exclude_columns", "custom_predicate", "hooks"),
}


def check_view(scope: Scope, process: Process, source: Source, target: Target) -> None:
    if target.strategy.mode != "view":
        return
    if why := _unfit(source, target):
        scope.refuse(_MODE, why, "Use `mode: full_refresh`, which stores the rows.")
        return
    scope.unused(("sink",), process.sink, ("contract",), _WHY)
    scope.unused(("sink", "strategy"), process.sink.strategy, ("unique_key",), _WHY)
    for (keys, used), block in zip(
        _USED.items(), (process.sink.options, process.source.options), strict=True
    ):
        scope.unused(keys, block, sorted(block.model_fields_set - {*used}), _WHY)


def _unfit(source: Source, target: Target) -> str | None:
    query = None if source.runs_python else source.as_query()
    if not query:
        return "A view needs ClickHouse SQL, or a ClickHouse table, as its source."
    if query.connection.name.upper() != target.connection.name.upper():
        return "A view reads its own server, so the source and the sink need one connection."
    if target.table in query.reads:
        return "A view cannot read itself."
    if reads_an_interval(query):
        return "A view is read long after its run, so it cannot use the run's interval."
    return None
