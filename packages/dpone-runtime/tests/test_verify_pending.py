"""`verify` tells what has changed since the last load from what that load got wrong."""

import pytest

from dpone.runtime.inspect import logs
from testbed.fixtures_loads import append, merge, table

pytestmark = pytest.mark.parametrize("dw", ["http"], indirect=True)

CHANGES = (
    "UPDATE t SET v = 'b', at = '2025-01-01' WHERE id = 1; DELETE FROM t WHERE id = 2;"
    "INSERT INTO t VALUES (10, 'new', '2025-01-01')"
)


@pytest.fixture
def source(shop):
    shop.execute(
        "CREATE TABLE t (id int PRIMARY KEY, v text, at timestamp); INSERT INTO t"
        " SELECT n, 'a', date '2024-01-01' + n FROM generate_series(1, 9) n;"
        "CREATE VIEW v AS SELECT * FROM t"
    )
    return shop


def found(dw, load):
    kinds = {each.kind: each.count for each in dw.verify(load).differences}
    assert dw.leftovers() == []
    return kinds


@pytest.mark.parametrize("changes", [None, "log"])
def test_a_mirror_is_only_behind_unless_something_else_has_written_to_it(dw, source, changes):
    mirror = merge(table(changes=changes), delete_missing=True)
    logs.set_up([mirror], dw.bindings, apply=True)
    dw.load(mirror)
    source.execute(CHANGES)
    assert found(dw, mirror) == {"pending": 3}
    assert dw.load(mirror).rows_written == 2
    dw.execute("INSERT INTO dw.t (id) VALUES (77)")
    assert found(dw, mirror) == {"extra": 1}


def test_an_update_that_a_cursor_misses_is_a_real_difference(dw, source):
    view = table("v", cursor="at", changes="cursor", lookback_seconds=0)
    dw.load(mirror := merge(view, delete_missing=True))
    source.execute(f"{CHANGES}; UPDATE t SET v = 'unseen' WHERE id = 3")
    assert found(dw, mirror) == {"pending": 3, "differing": 1}


def test_an_append_is_behind_by_its_new_rows_but_not_by_one_below_its_watermark(dw, source):
    dw.load(load := append(table(cursor="at", lookback_seconds=0)))
    source.execute("INSERT INTO t VALUES (10, 'new', '2025-01-01'), (0, 'late', '2020-01-01')")
    assert found(dw, load) == {"pending": 1, "missing": 1}


def test_without_a_checkpoint_every_change_is_a_difference(dw, source):
    dw.load(mirror := merge(table("v"), delete_missing=True))
    source.execute(CHANGES)
    assert found(dw, mirror) == {"missing": 1, "extra": 1, "differing": 1}
