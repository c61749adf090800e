"""A MySQL watermark waits for open transactions, and is trusted only on evidence."""

import time
from datetime import UTC, datetime

import pytest

from dpone.contracts.run import Interval
from dpone.runtime.extract import mirror
from testbed.fixtures_loads import merge
from testbed.fixtures_mysql import my as my
from testbed.fixtures_mysql import table
from testbed.mysql import mariadb_server, restoring

pytestmark = [
    pytest.mark.mysql,
    pytest.mark.usefixtures("large"),
    pytest.mark.parametrize("dw", ["embedded"], indirect=True),
]
START = """
CREATE TABLE `t-1` (id int PRIMARY KEY, v enum('a', 'b'), at timestamp(6) NOT NULL DEFAULT NOW(6));
INSERT INTO `t-1` VALUES (1, 'a', '2020-01-01'), (2, 'a', '2021-01-01')
"""
TODAY = Interval(start=datetime(2025, 1, 1, tzinfo=UTC), end=datetime(2025, 1, 2, tzinfo=UTC))


def by_cursor(my, lookback=0):
    return merge(table(my, "t-1", cursor="at", lookback_seconds=lookback), audit=False)


@pytest.mark.slow
def test_a_transaction_that_outlasts_the_lookback_is_not_lost(dw, my):
    my.execute(START)
    with my.connect() as late:
        late.query("BEGIN")
        late.query("INSERT INTO `t-1` (id) VALUES (3)")
        time.sleep(2.1)
        my.execute("INSERT INTO `t-1` (id) VALUES (4)")
        time.sleep(1)
        dw.load(by_cursor(my))
        late.query("COMMIT")
    assert dw.load(by_cursor(my)).rows_read == 2
    assert dw.rows("id") == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    ("grant", "option", "read"),
    [("PROCESS", "", 1), ("USAGE", "", 2), ("USAGE", "?trust_lookback=true", 1)],
)
def test_a_user_who_cannot_see_transactions_reads_everything(
    dw, my, monkeypatch, caplog, grant, option, read
):
    my.execute(START)
    with my.user("SELECT ON `t-1`", f"{grant} ON *.*") as user:
        monkeypatch.setenv("DPONE_CONN_SHOP", user.url + option)
        dw.load(by_cursor(my))
        report = dw.load(by_cursor(my))
    assert report.rows_read == read
    assert ("PROCESS" in caplog.text) == (read == 2)


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE `t-1` MODIFY v enum('b', 'c') ",
        "TRUNCATE `t-1`; INSERT INTO `t-1` VALUES (1, 'b', '2020-01-01'), (2, 'a', '2021-01-01')",
        "CREATE TABLE u LIKE `t-1`; INSERT INTO u SELECT id, 'b', at FROM `t-1`;"
        " RENAME TABLE `t-1` TO old, u TO `t-1`",
    ],
)
def test_old_rows_that_may_have_changed_are_read_again(dw, my, change):
    my.execute(START)
    dw.load(by_cursor(my))
    assert dw.load(by_cursor(my)).rows_read == 1
    my.execute(change)
    dw.load(by_cursor(my))
    assert dw.rows("id, v") == [f"{n}|{v}" for n, v in my.query("SELECT id, v FROM `t-1`")]


@pytest.mark.parametrize("name", ["t-1", "v"])
def test_a_mirror_trusts_a_cursor_only_when_told_to(dw, my, caplog, name):
    my.execute(f"{START}; ALTER TABLE `t-1` ENGINE = MyISAM" if name == "v" else START)
    my.execute("CREATE VIEW v AS SELECT * FROM `t-1`")
    told, plain = (
        merge(table(my, name, cursor="at", changes=changes), delete_missing=True, audit=False)
        for changes in ("cursor", None)
    )
    dw.load(told)
    assert dw.load(told).rows_read == 1 and "whole source" not in caplog.text
    my.execute("UPDATE `t-1` SET v = 'b' WHERE id = 1")
    dw.load(plain, interval=TODAY)
    assert dw.rows("id, v") == ["1|b", "2|a"] and "`changes: cursor`" in caplog.text


def test_a_mirror_of_a_table_with_no_snapshot_shows_one_moment(dw, my, monkeypatch):
    my.execute(f"{START}; ALTER TABLE `t-1` ENGINE = MyISAM")
    step = merge(table(my, "t-1", cursor="at", changes="cursor"), delete_missing=True, audit=False)
    dw.load(step)

    def after_a_write(*given, real=mirror.Comparison.deletes):
        my.execute(
            "UPDATE `t-1` SET v = 'b', at = NOW() WHERE id = 2; DELETE FROM `t-1` WHERE id = 1"
        )
        return real(*given)

    with monkeypatch.context() as patch:
        patch.setattr(mirror.Comparison, "deletes", after_a_write)
        dw.load(step)
    assert dw.rows("id, v") == ["1|a", "2|a"]
    dw.load(step)
    assert dw.rows("id, v") == ["2|b"]


@pytest.mark.slow
def test_a_restored_server_is_read_again(dw, monkeypatch):
    with mariadb_server() as server, server.fresh_database() as my:
        monkeypatch.setenv("DPONE_CONN_SHOP", my.url)
        my.execute(START)
        with restoring(my):
            my.execute("UPDATE `t-1` SET v = 'b', at = '2022-01-01' WHERE id = 1")
            dw.load(by_cursor(my))
            time.sleep(1)  # The server tells its start in whole seconds.
        dw.load(by_cursor(my))
    assert dw.rows("id, v") == ["1|a", "2|a"]
