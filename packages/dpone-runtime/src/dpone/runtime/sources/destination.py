"""What a source that keeps track of itself may know of the load that reads it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dpone.contracts.errors import DponeError
from dpone.contracts.run import RunOptions
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.types import Type
from dpone.runtime.sources.changes import Checkpoint


@dataclass(frozen=True)
class Destination:
    """The target's `columns`, of which this `process` has `filled` some, and its last `checkpoint`.

    Unless that is `trusted`, the target may have lost rows since. If it was dropped or emptied,
    `lost` is the checkpoint that it had. `state` gives the state database, and `state_with` also
    makes sure of a table in it.
    """

    process: str
    options: RunOptions
    client: Client
    columns: Mapping[str, Type]
    filled: Sequence[str]
    checkpoint: Checkpoint
    trusted: bool
    lost: Checkpoint
    accumulates: bool  # The strategy keeps rows that the source no longer has.
    incremental: bool  # It needs only what is new.
    replaces: bool  # This load leaves no earlier row.
    state: Callable[[], Schema]
    state_with: Callable[[str, Callable[[Schema], str]], Schema]
    warn: Callable[[DponeError], None]
