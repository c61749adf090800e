"""A cursor that must read everything on each run, here because its sequence has a cache."""

import pytest

from dpone.runtime.sources import cursor
from testbed.fixtures_loads import append, merge, table

pytestmark = [
    pytest.mark.parametrize("dw", ["http"], indirect=True),
    pytest.mark.usefixtures("large"),
]
TABLE = """
CREATE SEQUENCE s CACHE 20;
CREATE TABLE t (id int DEFAULT nextval('s'), at timestamp, v text);
"""


def add(shop, *ids, v="new"):
    values = ", ".join(f"({n}, '2020-01-{n:02}', '{v}')" for n in ids)
    shop.execute(f"INSERT INTO t VALUES {values}")


@pytest.mark.parametrize("name", ["id", "at"])
def test_an_append_takes_late_rows_but_no_second_copy_of_an_edited_one(dw, shop, monkeypatch, name):
    if name == "at":
        unseen = {"a transaction": float("inf")}
        monkeypatch.setattr("dpone.runtime.sources.postgres.reader.writers", lambda *_: unseen)
    shop.execute(TABLE)
    add(shop, 1, 3, 9)
    dw.load(load := append(table(cursor=name, lookback_seconds=0), rename={name: "c"}))
    shop.execute("UPDATE t SET v = 'edited' WHERE id = 1")
    add(shop, 2, 3, v="late")
    assert dw.load(load).rows_read == 5
    assert dw.rows("v") == ["late", "late", "new", "new", "new"]
    assert dw.load(load).rows_written == 0


def test_numbers_that_are_given_out_again_are_not_taken_for_edits(dw, shop):
    shop.execute(TABLE)
    add(shop, 1, 2, 3, 9, v="old")
    dw.load(load := append(table(cursor="id", lookback_seconds=0)))
    shop.execute("TRUNCATE t")
    for ids in ((1, 3), (2,)):
        add(shop, *ids)
        assert dw.load(load).rows_written == len(ids)


def test_earlier_watermarks_do_not_pile_up(dw, shop, monkeypatch):
    kept, advance = [], cursor.CursorSource._advance

    def noting(*arguments):
        kept.append(len((checkpoint := advance(*arguments))["marks"]))
        return checkpoint

    monkeypatch.setattr(cursor.CursorSource, "_advance", noting)
    monkeypatch.setattr("dpone.runtime.extract.means.clock", lambda _: 5)  # Long ago.
    shop.execute(TABLE)
    for number in (1, 2, 3):
        add(shop, number)
        dw.load(merge(table(cursor="id")))
    assert set(kept) == {1}
