"""A source whose checkpoint is trusted only on evidence, and that may go by a log or versions."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from dpone.contracts.checkpoints import may_use_log, version_facts
from dpone.contracts.model import canonical_json, sha256
from dpone.contracts.predicates import names_in
from dpone.contracts.run import Interval
from dpone.runtime.sources.changes import ChangeSource, Checkpoint, Read
from dpone.runtime.sources.cursor import signature
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.log import Log, Unanswered
from dpone.runtime.sources.scan import Scan
from dpone.runtime.sources.source import CHANGES, Changes, Column, History

_OURS = ("evidence", "version", "log")


@dataclass(frozen=True)
class TrackedSource:
    """Adds the keys `evidence`, `version` and `log` to the checkpoint of the `inner` source.

    `open_log` takes the key's columns. `facts` are further evidence.
    """

    inner: ChangeSource
    scan: Scan
    history: History | None
    origin: str
    by_versions: bool
    open_log: Callable[[tuple[str, ...]], Log] | None
    facts: Mapping[str, str]

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        return self.inner.describe(wanted)

    def read(
        self, fields: Sequence[Field], since: Checkpoint | None, interval: Interval | None
    ) -> Read:
        # Asked for only when needed, since a look at a small table needs none of it.
        evidence = cache(partial(self._evidence, fields))
        version = cache(partial(self._version, fields))
        log = self.open_log and self.open_log(tuple(f.name for f in fields if f.key))
        why = since and _difference(since.get("evidence", {}), evidence())
        trusted, changes = {} if why else since or {}, None
        if trusted and (log or self.by_versions):
            try:
                changes = self._changes(fields, trusted, log, version)
            except Unanswered as cause:
                why = str(cause)
        read = self.inner.read(fields, None if why else _inner(trusted), interval)

        def checkpoint(aggregate: Any) -> Checkpoint | None:
            after = read.checkpoint(aggregate) or {}
            after |= {} if version() is None else {"version": version()}
            after |= {"log": log.checkpoint(trusted.get("log"))} if log else {}
            return after | {"evidence": evidence()} if after else None

        return replace(
            self._read_of(changes, fields) if changes else read,
            checkpoint=checkpoint,
            covers_next=lambda after: read.covers_next(_inner(after)),
            why_everything=why or read.why_everything,
        )

    def _changes(
        self,
        fields: Sequence[Field],
        since: Checkpoint,
        log: Log | None,
        version: Callable[[], int | None],
    ) -> Changes:
        """By the log if it can tell, and otherwise by row versions."""
        why = None
        if log:
            try:
                if not all(_stays_distinct(field) for field in fields if field.key):
                    raise Unanswered("the key is converted, so the log's keys may name other rows")
                if not may_use_log(self.scan.step):
                    raise Unanswered("a row can enter the predicate without a change in the log")
                if "log" not in since:
                    raise Unanswered("the last run did not read the log")
                return log.changes(since["log"])
            except Unanswered as cause:
                if cause.gap:
                    raise
                why = str(cause)
        comparable = "version" in since and version() is not None
        if not (
            self.history
            and comparable
            and (changes := self.history.written_since(since["version"], since["evidence"]))
        ):
            raise Unanswered(why or "its row versions cannot be compared with the last run's")
        if why:
            step = self.scan.step.name
            logging.getLogger(__name__).warning("%s: going by row versions, since %s.", step, why)
        return changes

    def _read_of(self, changes: Changes, fields: Sequence[Field]) -> Read:
        keys = replace(self.scan, reader=changes.keys) if changes.keys else None
        key, whole = [field for field in fields if field.key], changes.whole
        mirror = self.scan.step.target.strategy.delete_missing
        integer = len(key) == 1 and key[0].source_type.family == "integer"
        return replace(
            replace(self.scan, reader=changes.rows).within(fields, None),
            covers="changes",
            estimate=None,
            total=partial(whole.count, None) if whole and mirror else None,
            key_blocks=partial(whole.key_blocks, key[0].name) if whole and integer else None,
            changed_keys=partial(keys.within, window=None) if keys else None,
            by="log" if keys else "row versions",
            stamp=changes.stamp,
        )

    def _version(self, fields: Sequence[Field]) -> int | None:
        key = [field for field in fields if field.key]
        if self.history and self.by_versions and all(map(_stays_distinct, key)):
            return self.history.row_version([field.name for field in key])
        return None

    def _evidence(self, fields: Sequence[Field]) -> dict[str, str]:
        step, columns = self.scan.step, sorted((f.name, f.source.source_type) for f in fields)
        pipeline = [
            signature(step, fields, self.origin),
            *version_facts(step, self.by_versions).values(),
        ]
        facts = {"columns": columns, "pipeline": pipeline}
        used = {field.name for field in fields}
        if step.source.connection:
            used |= names_in(step.source.predicate, step.source.connection.type)
        own = {**self.facts, **(self.history.evidence(used) if self.history else {})}
        return {name: sha256(canonical_json(fact))[:16] for name, fact in facts.items()} | own


def _stays_distinct(key: Field) -> bool:
    """Counts prove nothing if two keys of the source, such as 'A' and 'a', can become one UUID."""
    ours, theirs = key.source_type, key.type
    alike = ours.base == theirs.base or (ours.exact_number and theirs.exact_number)
    alike &= not theirs.nullable  # A unique index lets any number of rows have NULL.
    return alike and ours.family != "float" and not key.source.unchecked and key.policy == "fail"


def _inner(checkpoint: Checkpoint | None) -> Checkpoint | None:
    return {k: v for k, v in (checkpoint or {}).items() if k not in _OURS} or None


def _difference(earlier: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    changed = (name for name, fact in now.items() if earlier.get(name, fact) != fact)
    return next((CHANGES[name.split()[0]] for name in changed), None)
