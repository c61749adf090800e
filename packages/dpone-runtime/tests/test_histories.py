"""Whatever happens to the source and to the runs, a clean run makes the target equal the source.

DPONE_TEST_HISTORIES sets how many histories are tried. Views get a quarter, and scd2 a third.
"""

import os
import re
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from dpone.runtime.publish import lease
from testbed import faults, rollups
from testbed.fixtures_loads import merge, step, table

# The predicate keeps the mirror on its cursor. Row versions have histories of their own.
SOURCE = table(cursor="at", predicate="true")
MIRROR = {"delete_missing": True, "allow_empty": True, "partition_by": "v % 2", "audit": False}
keys, values, writes = st.integers(0, 5), st.integers(0, 3), st.integers(0, 20)


class History(RuleBasedStateMachine):
    load = merge(SOURCE, **MIRROR)
    skipped_writes = 0  # A fault strikes one of the writes that follow these.

    def __init__(self, dw, link, shop, late):
        super().__init__()
        self.dw, self.link, self.shop, self.late = dw, link, shop, late
        self.minutes, self.columns, self.serial = 0, 0, 100
        dw.execute("DROP TABLE IF EXISTS dw.t", "TRUNCATE IF EXISTS etl_state.dpone_journal")
        shop.execute(
            "DROP TABLE IF EXISTS t;"
            "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL, at timestamp)"
        )

    @property
    def now(self):
        return f"timestamp '2024-01-01' + interval '{self.minutes} minutes'"

    @initialize()
    def start(self):
        self.shop.execute(f"INSERT INTO t SELECT n, n, {self.now} FROM generate_series(0, 2) n")
        self.first_load()

    def first_load(self):
        self.dw.load(self.load)

    @rule(key=keys, value=values, stamp=st.sampled_from(["now", "now", "NULL", "'2099-01-01'"]))
    def write(self, key, value, stamp):
        self.shop.execute(
            f"INSERT INTO t VALUES ({key}, {value}, {self.now if stamp == 'now' else stamp})"
            " ON CONFLICT (id) DO UPDATE SET v = excluded.v, at = excluded.at"
        )

    @rule(key=keys)
    def delete(self, key):
        self.shop.execute(f"DELETE FROM t WHERE id = {key}")

    @rule(value=values)
    def write_and_commit_late(self, value):
        """Stamped now, and overtaken by a later row, but not yet visible."""
        self.late.commit()
        self.serial += 2
        self.late.execute(f"INSERT INTO t VALUES ({self.serial}, {value}, {self.now})")
        self.minutes += 10
        self.shop.execute(f"INSERT INTO t VALUES ({self.serial + 1}, {value}, {self.now})")

    @rule()
    def an_hour_passes(self):
        self.late.commit()
        self.minutes += 60

    @rule(value=values)
    def add_a_column(self, value):
        self.late.commit()
        self.columns += 1
        self.shop.execute(f"ALTER TABLE t ADD c{self.columns} int DEFAULT {value}")

    @rule()
    def run(self):
        self.dw.load(self.load)
        self.require_converged()

    @rule(at=writes)
    def crash(self, at):
        old = self.target()
        with suppress(faults.Dead), faults.death(self.skipped_writes + at):
            self.dw.run(self.load)
        assert self.target() in (old, self.source())

    @rule(at=writes)
    def lose_a_reply(self, at):
        old = self.target()
        protocol = self.dw.client.endpoint.protocol
        with faults.lost_reply(self.link, protocol, faults.WRITES, self.skipped_writes + at):
            report = self.dw.run(self.load)
        assert self.target() in ([self.source()] if report.passed else [old, self.source()])

    @rule(at=writes, key=keys)
    def overlap(self, at, key):
        """One run stalls before a write. The source changes, and a second run takes over."""

        def take_over(number):
            if number == self.skipped_writes + at:
                self.observe()
                self.write(key, 9, "now")
                with patch.object(lease, "_alive", lambda *_: False):
                    assert self.dw.run(self.load).errors == ()

        with faults.around_statements(faults.WRITES, before=take_over):
            self.dw.run(self.load)
        self.require_converged()

    def teardown(self):
        self.late.commit()
        self.run()

    @invariant()
    def observe(self):
        """Called whenever the target may have changed."""

    def require_converged(self):
        assert self.target() == self.source()

    def source(self):
        rows = self.shop.query("SELECT * FROM t")
        return sorted("|".join(map(shown, row)) for row in rows)

    def target(self):
        return self.dw.rows()


class WithViews(History):
    """A chain of two materialized views reads the target."""

    skipped_writes = 18

    def __init__(self, dw, *others):
        rollups.drop_chain(dw)
        super().__init__(dw, *others)

    def first_load(self):
        super().first_load()
        rollups.add_chain(self.dw)
        self.run()

    def require_converged(self):
        super().require_converged()
        assert rollups.chain(self.dw) == rollups.fresh_chain(self.shop)


class WithVersions(History):
    """An scd2 target, whose closed versions are the current ones that runs have replaced."""

    load = step(SOURCE, "scd2", "id", **MIRROR)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.current, self.closed, self.loaded = set(), [], False

    def first_load(self):
        super().first_load()
        self.loaded = True

    @invariant()
    def observe(self):
        if self.loaded:
            # An older version has NULL in each column that was added since.
            current, closed = (
                sorted(re.sub(r"(\|NULL)+$", "", row) for row in self.versions(valid_to))
                for valid_to in ("IS NULL", "IS NOT NULL")
            )
            self.closed += self.current - set(current)
            self.current = set(current)
            assert closed == sorted(self.closed)

    def target(self):
        return self.versions("IS NULL")

    def versions(self, valid_to):
        columns = "* EXCEPT (__dpone__valid_from, __dpone__valid_to)"
        rows = f"SELECT {columns} FROM dw.t WHERE __dpone__valid_to {valid_to}"
        found = self.dw.client.query(f"SELECT * APPLY toString FROM ({rows})")
        return sorted("|".join("NULL" if v is None else v for v in row) for row in found)


def shown(value):
    if value is None:
        return "NULL"
    return str(value) if isinstance(value, int) else f"{value:%F %T.%f}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "share", "dw"),
    [(History, 1, "native"), (WithViews, 4, "http"), (WithVersions, 3, "http")],
    indirect=["dw"],
)
def test_the_target_converges_to_the_source(machine, share, dw, link, shop):
    with shop.connect(autocommit=False) as late:
        run_state_machine_as_test(
            lambda: machine(dw, link, shop, late),
            settings=settings(
                max_examples=int(os.environ.get("DPONE_TEST_HISTORIES", "12")) // share or 1,
                stateful_step_count=8,
                derandomize=True,
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            ),
        )
