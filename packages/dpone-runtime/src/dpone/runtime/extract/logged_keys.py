"""Keeps a key out of the store of changed keys, once a table that went by its log masks it."""

from functools import partial

from dpone.contracts.connectors import connector
from dpone.contracts.errors import Exit, failure
from dpone.runtime.request import Request
from dpone.runtime.sources import key_store, registry
from dpone.runtime.sources.log import log_name
from dpone.runtime.target.state import TargetState


def store_of(request: Request, now: int) -> key_store.KeyStore:
    step = request.step
    where = request.client, step.target.state_schema, key_store.CHANGED_KEYS, key_store.definition
    name = log_name(step, request.environment)
    return key_store.KeyStore(partial(request.catalogue.state, *where), name, now)


def forget_masked_keys(request: Request, target: TargetState) -> None:
    """Called before a load. For a new mask, it stops other tables' runs copying the key in clear.

    The table may have gone by its log even if no checkpoint says so, as after its target's drop.
    """
    source, sink, writer = request.step.source, request.step.target, target.writer
    left_the_log = bool(target.table) and "log" in (writer.position or {})
    is_due = bool(sink.mask) and (left_the_log or not sink.mask.keys() <= writer.masks.keys())
    if not (is_due and source.connection and source.table and source.changes != "log"):
        return
    if not connector(source.connection.type).change_log:
        return
    if not left_the_log and not _has_store(request):
        return
    store = store_of(request, request.catalogue.server(request.client).now)
    database = registry.database(source.connection, request.columns.bindings)
    published = database.published_columns(store.name, source.table)
    if masked := [name for name in published if sink.name_of(name) in sink.mask]:
        otherwise = f"drop {sink.table} instead" if left_the_log else "there is nothing to do"
        error = failure(
            "DPONE_MASKED_KEY_PUBLISHED",
            f"{masked[0]} is masked, but {source.table} is still in the log {store.name}, from"
            f" which other runs copy it in clear to {sink.state_schema}.{key_store.CHANGED_KEYS}.",
            "Run `dpone changes drop unused --apply`, with this --env. If another pipeline goes"
            f" by this table's log, and may show the key, {otherwise}.",
            stage="source",
            exit_code=Exit.SAFETY if left_the_log else Exit.OK,
        )
        if left_the_log:
            raise error
        request.reporter.warn(*error.problems)  # The log may be another pipeline's.
    store.forget(lambda name: sink.name_of(name) in sink.mask)


def _has_store(request: Request) -> bool:
    tables = request.catalogue.state_tables(request.client, request.step.target.state_schema)
    return key_store.CHANGED_KEYS in tables
