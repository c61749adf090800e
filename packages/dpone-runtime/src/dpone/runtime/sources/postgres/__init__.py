"""PostgreSQL as a source."""

from dpone.runtime.sources.postgres.publication import (
    log_drop,
    log_setup,
    log_status,
    published_columns,
)
from dpone.runtime.sources.postgres.reader import first_rows, open_reader, open_readers
from dpone.runtime.sources.postgres.session import execute
from dpone.runtime.sources.postgres.tables import catalogue

SUPPORTS = ("query", "predicate")

__all__ = [
    "catalogue",
    "execute",
    "first_rows",
    "log_drop",
    "log_setup",
    "log_status",
    "open_reader",
    "open_readers",
    "published_columns",
]
