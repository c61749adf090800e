"""The manual's grants, and what grants and row filters do across a swap."""

import re
from pathlib import Path

import pytest

from dpone.contracts.plan import Hook
from dpone.runtime.inspect.live import try_step
from testbed.clickhouse import User, listener
from testbed.fixtures_loads import CLICKHOUSE, append, file, merge, numbers, step, warehouse_at

MANUAL = Path(__file__).parents[3] / "docs/clickhouse-servers.md"


@pytest.fixture(scope="module")
def server():
    grants = re.findall(r"^(GRANT .*) TO etl;", MANUAL.read_text(), re.MULTILINE)
    users = {
        "etl": User(grants=[grant.replace("analytics.", "dw.") for grant in grants]),
        "blind": User(grants=[g.replace("analytics.", "dw.") for g in grants if "SHOW" not in g]),
        "reader": User(grants=["GRANT SELECT ON dw.t"], filters={"dw.t": "id < 2"}),
        "filtered": User(filters={"dw.t": "id % 2 = 0"}),
    }
    with listener(users) as started:
        yield started


@pytest.fixture
def log_in(server, tmp_path):
    server.reset()
    server.query("CREATE DATABASE dw")
    # clickhouse-local's `default` database needs grants that a server's does not.
    return lambda user, scheme="http": warehouse_at(f"{server.url(scheme, user)}/dw", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "clickhouse"])
def test_the_grants_in_the_manual_are_enough(log_in, scheme):
    queued = {"column_types": {"v": "UInt8"}, "max_rejected_rows": 1, "lineage": "standard"}
    loads = [
        step(file(), into="whole"),
        append(file(cursor="id"), into="appended"),
        step(file(), "partition_replace", partition_by="id % 2", into="parts"),
        merge(file(), delete_missing=True, **queued),
    ]
    with log_in("etl", scheme) as dw:
        for text in ("id,v\n1,1\n2,2\n3,300\n", "id,v,new\n1,1,a\n2,5,b\n4,4,c\n"):
            dw.write(text)
            report = dw.run(
                *(each.model_copy(update={"name": each.target.table.name}) for each in loads)
            )
            assert {(each.status, each.errors) for each in report.steps} == {("loaded", ())}
            warnings = {problem.code for each in report.steps for problem in each.warnings}
            assert warnings <= {"DPONE_FILE_OVERWRITTEN"}
        assert dw.rows("id, v, new") == ["1|1|a", "2|5|b", "4|4|c"]
        verdict = dw.verify(loads[-1])
        assert verdict.differences == ()
        assert dw.value("SELECT count() FROM etl_state.dpone_loads") == 8


def test_they_are_enough_for_views_and_a_refresh_without_its_grant_only_warns(log_in, server):
    with log_in("etl") as dw:
        dw.load(merge(numbers(1)))
        for statement in (
            "CREATE TABLE dw.sums (n UInt64) ENGINE = SummingMergeTree ORDER BY ()",
            "CREATE MATERIALIZED VIEW dw.a TO dw.sums AS SELECT sum(length(v)) AS n FROM dw.t",
            "CREATE MATERIALIZED VIEW dw.b ENGINE = MergeTree ORDER BY id AS SELECT * FROM dw.t",
            "CREATE MATERIALIZED VIEW dw.c REFRESH EVERY 1 YEAR ENGINE = MergeTree ORDER BY id"
            " EMPTY AS SELECT * FROM dw.t",
        ):
            server.query(statement)
        for load in (merge(numbers(2)), merge(numbers(3)), merge(numbers(3, "'bb'"))):
            assert [each.code for each in dw.load(load).warnings] == ["DPONE_VIEW_BEHIND"]
        assert (dw.value("SELECT sum(n) FROM dw.sums"), dw.rows(table="b")) == (6, dw.rows())
        for mode in ("view", "full_refresh", "view"):
            dw.load(step(numbers(2), mode, into="model"))
        view = "CREATE VIEW IF NOT EXISTS dw.h AS SELECT SUM(id) FROM t"
        hooks = (Hook(id="h", connection=CLICKHOUSE, statements=(view,)),)
        dw.load(step(numbers(2), into="hooked", post_hooks=hooks))


def test_they_show_what_other_databases_make_of_a_target(log_in, server):
    load = merge(numbers(2))
    with log_in("etl") as dw:
        dw.load(merge(numbers(1)))
        server.query("CREATE DATABASE other")
        server.query(
            "CREATE DICTIONARY other.d (id UInt64, v String) PRIMARY KEY id LAYOUT(FLAT())"
            " SOURCE(CLICKHOUSE(DB 'dw' TABLE 't')) LIFETIME(0)"
        )
        assert [each.code for each in dw.load(load).warnings] == ["DPONE_CLICKHOUSE_DENIED"]
        server.query("CREATE TABLE other.s (id UInt64) ENGINE = Null")
        server.query("CREATE MATERIALIZED VIEW other.m TO dw.t AS SELECT id FROM other.s")
        dw.refuse(merge(numbers(3)), "DPONE_MATERIALIZED_VIEW")
    with log_in("blind") as dw, dw.worker(load) as worker:
        found = try_step(worker, "shop", load, ())
        assert [each.problem.code for each in found] == ["DPONE_TABLES_HIDDEN"]


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "read"), [("http", "t"), ("clickhouse", "seen")])
def test_a_view_that_the_user_cannot_see_is_not_left_behind(log_in, server, scheme, read):
    view = "CREATE MATERIALIZED VIEW {} ENGINE = MergeTree ORDER BY id AS SELECT id FROM dw.{}"
    with log_in("blind", scheme) as dw:
        dw.load(merge(numbers(1)))
        server.query("CREATE TABLE dw.seen (id UInt64) ENGINE = MergeTree ORDER BY id")
        server.query("CREATE MATERIALIZED VIEW dw.feed TO dw.seen AS SELECT id FROM dw.t")
        server.query(view.format("dw.next", "seen"))
        server.query(view.format("dw.last", "next"))
        dw.load(merge(numbers(2)))
        server.query("CREATE DATABASE other")
        server.query(view.format("other.m", read))
        assert "SHOW TABLES" in str(dw.refuse(merge(numbers(3)), "DPONE_MATERIALIZED_VIEW"))
        dw.load(merge(numbers(3), materialized_views="bypass"))


def test_nor_is_one_that_waits_for_a_table_that_was_dropped(log_in, server):
    with log_in("blind") as dw:
        dw.load(step(numbers(1)))
        server.query("CREATE DATABASE other")
        server.query("CREATE MATERIALIZED VIEW other.m ENGINE = Null AS SELECT id FROM dw.t")
        dw.refuse(step(numbers(2), materialized_views="fail"), "DPONE_MATERIALIZED_VIEW")
        server.query("DROP TABLE dw.t")
        for _ in range(2):
            [problem] = dw.run(step(numbers(2))).errors
            assert problem.code == "DPONE_MATERIALIZED_VIEW"


def test_a_readers_grant_and_row_filter_survive_a_swap(log_in):
    for load in (step(numbers(3)), step(numbers(4, "'b'")), merge(numbers(5, "'c'"))):
        with log_in("etl") as dw:
            dw.load(load)
            expected = dw.rows()[:2]
        with log_in("reader") as dw:
            assert dw.rows() == expected


@pytest.mark.parametrize(
    "load",
    [
        merge(numbers(5, "'b'")),
        append(numbers(5)),
        step(numbers(1), "partition_replace", partition_by="id % 3"),
    ],
)
def test_a_filter_that_hides_rows_from_the_loader_stops_it(log_in, server, load):
    with log_in("filtered") as dw:
        dw.load(merge(numbers(4), partition_by="id % 3"))
        server.query("DELETE FROM dw.t WHERE id = 2")
        assert "hides 2 of" in dw.refuse(load, "DPONE_TARGET_ROWS_HIDDEN").message
        assert server.query("SELECT count() FROM dw.t") == [[3]]
        dw.load(step(numbers(6)))
        assert server.query("SELECT count() FROM dw.t") == [[6]]
