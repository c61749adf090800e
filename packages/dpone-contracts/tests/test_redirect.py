"""Which names in SQL follow a table to another database, and what a hook's statement changes."""

import pytest

from dpone.contracts.plan import ConnectionRef
from dpone.contracts.redirect import redirected_sql, unfollowed
from dpone.contracts.writes import effect_of

DW = ConnectionRef(name="dw", type="clickhouse")


def database_of(_, table):
    """The project has shop.orders, and shop is the connection's own database."""
    is_own = table.schema_name in ("shop", "") and table.name in ("orders", "")
    return "p_shop" if is_own else table.schema_name


# ¹ is where the prefix must appear, and ² where the whole database must.
@pytest.mark.parametrize(
    "marked",
    [
        "SELECT ¹shop.orders.id FROM ¹shop.orders JOIN shop.other USING id",
        "SELECT * FROM a.b, ¹shop . /* here */ `orders` FINAL WHERE id IN ¹shop.orders",
        "SELECT 'shop.orders' FROM other.orders -- shop.orders",
        "SELECT shop.orders FROM a.b AS shop JOIN ¹shop.orders o ON shop.id = o.id",
        "SELECT shop.orders FROM a.shop",
        "SELECT name AS shop FROM a.b WHERE id IN ¹shop.orders OR id IN (¹shop.orders)",
        "SELECT shop.orders FROM (SELECT 1 AS orders) shop",
        "SELECT orders, extract(year FROM orders) FROM ²orders ARRAY JOIN orders",
        "SELECT table orders FROM a.b ORDER BY x, orders",
        "WITH orders AS (SELECT * FROM ¹shop.orders) SELECT * FROM orders",
        "SELECT dictGet('¹shop.orders', 'shop.orders', 1), joinGet('²orders', 'v', 1)",
        "SELECT * FROM merge('¹shop', '^ord'), cluster('c', ¹shop, orders)",
        "SELECT * FROM cluster('c', '¹shop.orders'), cluster(c, ¹shop.orders)",
        "SELECT * FROM remote('h', shop.orders), mysql('h', 'shop', 'orders'), ¹shop.orders",
        "SELECT 1 FROM system.parts WHERE database = '¹shop'",
        "SELECT 1 FROM a.b WHERE database = 'shop'",
        "SELECT dictGet(²orders, 'v', 1) FROM loop(²orders), cluster(c, ²orders)",
        "SELECT 1 WHERE 1 IN ²orders",
        "SELECT * FROM merge('¹shop', concat('^', 'ord')), cluster(c, '¹shop.orders', id)",
        "SELECT [1] AS orders WHERE 1 IN orders",
        "SHOW TABLES FROM ¹shop",
        "CREATE DATABASE IF NOT EXISTS ¹shop",
        "INSERT INTO ²orders (id) SELECT 1",
        "ALTER TABLE ¹shop.orders DELETE WHERE orders = 1",
        "CREATE DICTIONARY a.d (id UInt8) SOURCE(CLICKHOUSE(DB '¹shop' TABLE 'orders'))",
        "CREATE DICTIONARY a.d (id UInt8) SOURCE(CLICKHOUSE(QUERY 'SELECT 1 FROM ¹shop.orders'))",
        "CREATE DICTIONARY a.d (id UInt8) SOURCE(CLICKHOUSE(HOST 'h' DB 'shop' TABLE 'orders'))",
    ],
)
def test_only_the_projects_tables_move(marked):
    written = marked.replace("¹", "").replace("²", "")
    expected = marked.replace("¹", "p_").replace("²", "p_shop.")
    assert redirected_sql(database_of, DW, written) == expected


def test_so_does_the_current_database():
    sql = "SELECT * FROM merge({}'^ord'), cluster(c, {}, orders), cluster(c, database(), other)"
    moved = redirected_sql(database_of, DW, sql.format("", "currentDatabase()"))
    assert moved == sql.format("'p_shop', ", "'p_shop'")


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("dictGet(concat('shop', '.orders'), 'v', 1), joinGet('shop.' || x, 'v', 1)", "None None"),
        ("WITH 'shop.orders' AS d SELECT dictHas(d, 1)", "None"),
        ("merge(lower('SHOP'), 'o'), merge(REGEXP(lower('S')), 'o')", "None None"),
        ("cluster(c, shop, lower('ORDERS')), cluster(c, lower('SHOP.ORDERS'))", "None None"),
        ("remote(collection), remote(collection, db = 'shop')", "None None"),
        ("CREATE TABLE a.buffer (id UInt8, name String)", ""),
        ("remote('h', shop.orders, 'me'), remoteSecure('h', 'shop', 'a')", "shop.orders shop.a"),
        ("remote('h', 'shop.a', 'me'), remote('h', view(SELECT 1 FROM shop.b))", "shop.a shop.b"),
        ("SOURCE(CLICKHOUSE(HOST 'h' DB 'shop' TABLE 'orders'))", "shop.orders"),
        ("dictGet(a.b, 'v', lower(x)), cluster(c, a.b, rand()), cluster(c, view(SELECT 1))", ""),
        ("merge(currentDatabase(), lower('O')), merge(REGEXP('s'), 'o'), remote('h')", ""),
    ],
)
def test_what_cannot_move_is_found(sql, tables):
    assert " ".join(str(table) for _, table in unfollowed(sql)) == tables


@pytest.mark.parametrize(
    ("statement", "changes", "creates"),
    [
        ("SELECT throwIf(count() = 0) FROM a.b", "", ""),
        ("CREATE TEMPORARY TABLE t (x UInt8)", "", ""),
        ("INSERT INTO a.b (x) SELECT x FROM c.d", "a.b", ""),
        ("ALTER TABLE a.b MOVE PARTITION 1 TO TABLE `c`.d", "a.b c.d", ""),
        ("ALTER TABLE a.b RENAME COLUMN x TO y", "a.b", ""),
        ("RENAME TABLE a.b TO a.c, a.d TO e.f", "a.b a.c a.d e.f", "a.c e.f"),
        ("EXCHANGE TABLES a.b AND c", "a.b .c", ""),
        ("DROP TABLE IF EXISTS a.b, c.d SYNC", "a.b c.d", ""),
        ("TRUNCATE a.b", "a.b", ""),
        ("DROP DATABASE IF EXISTS a", "a.", ""),
        ("CREATE TABLE a.b AS c.d", "a.b c.d", "a.b"),
        ("CREATE OR REPLACE TABLE a.b ENGINE = Memory AS SELECT * FROM c.d", "a.b", "a.b"),
        ("CREATE MATERIALIZED VIEW a.v TO a.t AS SELECT day(x) FROM c.d", "a.v a.t c.d", "a.v"),
        ("CREATE MATERIALIZED VIEW a.v REFRESH EVERY 1 DAY AS SELECT 1 FROM c.d", "a.v", "a.v"),
        ("SYSTEM RELOAD DICTIONARY a.d", "a.d", ""),
    ],
)
def test_what_a_statement_changes(statement, changes, creates):
    effect = effect_of(statement)
    found = (" ".join(map(str, tables)) for tables in (effect.changes, effect.creates))
    assert (effect.known, *found) == (True, changes, creates)


@pytest.mark.parametrize(
    "statement",
    [
        "GRANT SELECT ON a.b TO reader",
        "SYSTEM DROP MARK CACHE",
        "USE a",
        "INSERT INTO FUNCTION s3('x') SELECT 1",
        "WITH 1 AS x INSERT INTO a.b SELECT x",
        "DROP TABLE a.b PARALLEL WITH DROP TABLE c.d",
        "CREATE TABLE a.b (x UInt8) ENGINE = Kafka('broker', 'topic', 'group', 'CSV')",
        "CREATE TABLE a.b (x UInt8) ENGINE ReplicatedMergeTree('/t/b', '{replica}') ORDER BY x",
    ],
)
def test_statements_that_may_reach_anything(statement):
    assert not effect_of(statement).known
