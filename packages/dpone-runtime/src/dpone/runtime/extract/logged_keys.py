"""Keeps a key out of the store of changed keys, once a table that went by its log masks it."""

from functools import partial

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
    """Other tables' runs would go on copying them in clear."""
    source, sink = request.step.source, request.step.target
    left_the_log = "log" in (target.writer.position or {}) and source.changes != "log"
    if not (left_the_log and sink.mask and target.table and source.connection and source.table):
        return
    store = store_of(request, request.catalogue.server(request.client).now)
    database = registry.database(source.connection, request.columns.bindings)
    published = database.published_columns(store.name, source.table)
    if masked := [name for name in published if sink.name_of(name) in sink.mask]:
        raise failure(
            "DPONE_MASKED_KEY_PUBLISHED",
            f"{masked[0]} is masked, but {source.table} is still in the log {store.name}, from"
            f" which other runs copy it in clear to {sink.state_schema}.{key_store.CHANGED_KEYS}.",
            "Run `dpone changes drop unused --apply`, with this --env. If another pipeline goes"
            f" by this table's log, and may show the key, drop {sink.table} instead.",
            stage="source",
            exit_code=Exit.SAFETY,
        )
    store.forget(lambda name: sink.name_of(name) in sink.mask)
