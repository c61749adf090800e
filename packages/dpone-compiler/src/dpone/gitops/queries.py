"""The columns that the project knows its tables to have, for checking and testing queries."""

from collections.abc import Collection

from dpone.contracts.plan import Table
from dpone.gitops.dependencies import Dependencies
from dpone.manifest.authoring import AuthoringCompilation
from dpone.manifest.reading.problems import Problems
from dpone.manifest.sql.columns import unknown_columns


def check_queries(dependencies: Dependencies, names: Collection[str], problems: Problems) -> None:
    pipelines = dependencies.pipelines
    loaded = {
        (name, p.step.name): p.columns for name in pipelines for p in pipelines[name].compiled
    }
    for pipeline in (pipelines[name] for name in names):
        # columns.yaml files a query's result under a table's name too.
        results = {process.table for process in pipeline.compiled if process.query}
        for process in pipeline.compiled:
            source, known = process.step.source, dict[Table, Collection[str]]()
            if not (process.query and source.connection):
                continue
            for ref, table in source.tables:
                place = ref.name.upper(), table.schema_name, table.name
                each = [loaded.get(writer) for writer in dependencies.writers.get(place, ())]
                if each and None not in each:
                    known[table] = {name for columns in each for name in columns or ()}
                elif not each and str(table) not in results and pipeline.columns.get(str(table)):
                    known[table] = pipeline.columns[str(table)]
            dialect = source.connection.type
            for mistake in unknown_columns(process.query.sql, dialect, known) if known else ():
                process.query.note(mistake, problems)


def read_types(
    dependencies: Dependencies, pipeline: AuthoringCompilation
) -> dict[str, dict[str, str]]:
    """The known column types of each table that the pipeline reads and the project loads."""
    read = {place for process in pipeline.compiled for place in process.reads}
    types = {}
    loaders = {name for place in read for name, _ in dependencies.writers.get(place, ())}
    # One that does not compile still counts as a writer.
    for loader in filter(None, map(dependencies.pipelines.get, sorted(loaders))):
        for process in (each for each in loader.compiled if each.writes in read):
            target = process.step.target
            listed = target.types_from(loader.columns.get(process.table, {}))
            # Outside a contract, column_types do not say whether a column takes NULL.
            kept = {
                name: to for name, to in listed.items() if to and name not in target.column_types
            }
            types[str(target.table)] = target.column_types if target.contracted else kept
    return types
