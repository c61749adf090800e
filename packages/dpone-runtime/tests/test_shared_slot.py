"""Two projects whose names give them one PostgreSQL slot."""

import pytest

from dpone.runtime.inspect import logs
from testbed.fixtures_loads import merge, table, warehouse_at


@pytest.mark.slow
@pytest.mark.parametrize("dw", ["http"], indirect=True)
def test_neither_loses_the_changes_that_the_other_has_taken(dw, shop, large, tmp_path):
    shop.execute("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0)")
    mirror = merge(table(changes="log"), delete_missing=True)
    logs.set_up([mirror], dw.bindings, apply=True)
    for id in (1, 2, 1):
        shop.execute(f"UPDATE t SET v = v + 1 WHERE id = {id}")
        due = sorted(f"{id}|{v}" for id, v in shop.query("SELECT * FROM t"))
        with warehouse_at(f"chdb://{tmp_path}/other", tmp_path) as other:
            other.load(mirror)
            assert other.rows() == due
        dw.load(mirror)
        assert dw.rows() == due
