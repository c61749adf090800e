"""What a merge needs beside its changed rows: the keys that are to leave the target."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.digest import ReadDigest
from dpone.runtime.extract.key_blocks import deleted_keys
from dpone.runtime.extract.shape import Shape
from dpone.runtime.extract.stage import Staged, stage
from dpone.runtime.extract.staging_table import create_staging
from dpone.runtime.sources.changes import ChangeSource, Read
from dpone.runtime.sources.field import Field
from dpone.runtime.target.state import ExistingTable

_FOLDS = {
    "trailing spaces": "trimRight({0})",
    "case": "lowerUTF8({0})",
    "accents": "if(length({0}) = lengthUTF8({0}), {0},"
    r" replaceRegexpAll(normalizeUTF8NFD({0}), '\\p{{M}}', ''))",
}


class RowsMissed(Exception):
    """The source has keys that are neither in the target nor among the changes."""


@dataclass(frozen=True)
class Deletes:
    """A key goes if it is in the table `gone` or, with `all_unstaged`, if it is not staged.

    No staged key is in `gone`, but it may hold keys that the target lacks.
    `source_keys` is a table of every key that the source has, if those were read.
    `new_keys` is how many staged keys the target lacks, if that count proved that none is gone.
    """

    gone: str | None = None
    all_unstaged: bool = False
    source_keys: str | None = None
    source_is_empty: bool = False
    new_keys: int | None = None


@dataclass(frozen=True)
class Comparison:
    """Compares the keys of a source, of which some rows are `staged`, with the target's."""

    attempt: Attempt
    source: ChangeSource
    read: Read
    staged: Staged
    target: ExistingTable
    digest: ReadDigest

    def deletes(self, queued: int | None) -> Deletes:
        """With rejected rows, which the target may lack, `queued` is how many the queue holds."""
        read, staged, info = self.read, self.staged, self.target.info
        if not self.attempt.step.target.strategy.delete_missing:
            return self._gone(self._respelt(staged.table))
        if read.covers == "everything" and not staged.rejects:
            return Deletes(all_unstaged=True, source_is_empty=not staged.rows)
        if read.changed_keys and queued is None and (info.keeps_every_row or info.expires_rows):
            deletes = self._gone(self._logged())
            return replace(deletes, source_is_empty=not staged.rows and self._takes_all(deletes))
        may_lack_keys = read.covers == "changes" and not info.expires_rows
        if read.total:
            total = self.digest.noting(read.total())
            # With every insert among the changes, the target will hold every key of the source.
            if info.keeps_every_row and queued is None:
                new = self.attempt.keys_not_in(self._ours, staged.rows, self._held, self._held_rows)
                if total == (due := self._held_rows + self._count(new)):
                    return Deletes(new_keys=due - self._held_rows)
                may_lack_keys = total is None or total > due
                if read.key_blocks and not may_lack_keys:
                    held = self._held, self._held_rows
                    if gone := deleted_keys(self.attempt, read.key_blocks, *held):
                        return replace(self._gone([gone]), source_is_empty=not total)
        return self._by_every_key(queued or 0 if may_lack_keys else None)

    @property
    def _ours(self) -> str:
        return self.attempt.keys_of(self.staged.table)

    @property
    def _held(self) -> str:
        """The query for the keys of the target's rows."""
        return f"SELECT {self.attempt.key} FROM {self.attempt.current(self.target.info.name)}"

    @property
    def _folds(self) -> bool:
        """Whether the source takes some different texts for one key."""
        return any(_folded(f) != sql.name(f.name) for f in self.attempt.shape.fields if f.key)

    @cached_property
    def _held_rows(self) -> int:
        history = self.attempt.step.target.strategy.keeps_history
        return self._count([self._held]) if history else self.target.rows

    def _by_every_key(self, may_lack: int | None) -> Deletes:
        """Raises `RowsMissed` if the target would lack more keys than it may."""
        attempt, keys = self.attempt, read_keys(self.source, self.attempt.shape)
        by_cursor = self.read.total is None
        table = self._stage("keys", self.digest.watching(keys) if by_cursor else keys)
        theirs, rows = attempt.keys_of(table), attempt.scratch.rows[table]
        if may_lack is not None:
            held = f"{self._ours} UNION ALL {self._held}", self.staged.rows + self._held_rows
            if self._count(attempt.keys_not_in(theirs, rows, *held)) > may_lack:
                raise RowsMissed
        gone = self._gone(attempt.keys_not_in(self._held, self._held_rows, theirs, rows))
        return replace(gone, source_keys=table, source_is_empty=not rows)

    def _logged(self) -> list[str]:
        """Queries for the keys that the log names, and whose rows were not found."""
        attempt, keys = self.attempt, read_keys(self.source, self.attempt.shape, self.read)
        # A key has at most one row, so all were found. A look would need them in its digest.
        if not (self.digest.usable or self._folds) and keys.count() == self.staged.rows:
            return []
        # A key that does not fit the target's type is not in the target.
        table = self._stage("logged", self.digest.watching(keys), max_rejected_rows=sys.maxsize)
        logged, rows = attempt.keys_of(table), attempt.scratch.rows[table]
        unstaged = attempt.keys_not_in(logged, rows, self._ours, self.staged.rows) if rows else []
        return unstaged + self._respelt(table)

    def _takes_all(self, deletes: Deletes) -> bool:
        attempt, held = self.attempt, (self._held, self._held_rows)
        if not deletes.gone or (rows := attempt.scratch.rows[deletes.gone]) < self._held_rows:
            return False
        return not self._count(attempt.keys_not_in(*held, attempt.keys_of(deletes.gone), rows))

    def _respelt(self, changed: str) -> list[str]:
        """Queries for old spellings of `changed` keys, such as sku-7 once it has become SKU-7."""
        attempt, key = self.attempt, [field for field in self.attempt.shape.fields if field.key]
        folded, rows = ", ".join(map(_folded, key)), attempt.scratch.rows[changed]
        if not (self._folds and rows):
            return []
        alike = [
            f"SELECT * FROM ({self._held}) WHERE ({folded}) IN (SELECT {folded} FROM ({new}))"
            for new in attempt.keys_not_in(
                attempt.keys_of(changed), rows, self._held, self._held_rows
            )
            if self._count([new])
        ]
        if not (count := self._count(alike)):
            return []
        # Only the source knows its collation, so a key goes only if the source no longer has it.
        table = self._stage("keys", read_keys(self.source, attempt.shape))
        theirs = attempt.keys_of(table), attempt.scratch.rows[table]
        return attempt.keys_not_in(" UNION ALL ".join(alike), count, *theirs)

    def _gone(self, selects: Sequence[str]) -> Deletes:
        scratch = self.attempt.scratch
        table = scratch.select_into("gone", selects, f"({self.attempt.key})") if selects else None
        return Deletes(table) if table and scratch.rows[table] else Deletes()

    def _stage(self, role: str, read: Read, **options: int) -> str:
        attempt, step = self.attempt, self.attempt.step
        fields = tuple(field for field in attempt.shape.fields if field.key)
        plain = {"gates": (), "target": step.target.model_copy(update={"lineage": None, **options})}
        shape = Shape(fields, {field.name: field.type for field in fields})
        keys = replace(attempt, step=step.model_copy(update=plain), shape=shape)
        return stage(keys, read, create_staging(keys, role), lambda _: None).table

    def _count(self, selects: Sequence[str]) -> int:
        return sum(self.attempt.schema.value(f"SELECT count() FROM ({each})") for each in selects)


def read_keys(source: ChangeSource, shape: Shape, logged: Read | None = None) -> Read:
    """Every key of the source, or only the changed ones if a read was `logged`."""
    keys = [field for field in shape.fields if field.key]
    if logged and logged.changed_keys:
        return logged.changed_keys(keys)
    return replace(source.read(keys, None, None), aggregate="NULL")


def _folded(field: Field) -> str:
    """SQL that is equal for texts which the source takes for one key."""
    text = sql.name(field.name)
    for ignored in field.source.ignores if field.type.name == "String" else ():
        text = _FOLDS[ignored].format(text)
    return text
