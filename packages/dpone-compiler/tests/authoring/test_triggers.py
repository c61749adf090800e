"""What starts each DAG: its upstream pipelines, also through rollups, and `verify`."""

import pytest

from dpone.gitops.release import build_release

NIGHTLY = {"cron": "0 3 * * *"}


def release(work):
    return build_release(work.root, work.build())


def dags(work):
    return {dag.dag_id: dag for dag in release(work).dags}


def model(work, name, *tables, **changes):
    sql = "SELECT 1 AS n FROM " + ", ".join(f"analytics.{table}" for table in tables)
    work.flow(name, work.transform(name, sql), **changes)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("0 3 * * *", None, "after first"),
        (None, "@monthly", "after second"),
        ("@daily", "0 4 1 * *", "after first"),
        ("0 3 * * sun", "@yearly", "after first"),
        ("0 3 * * 0", "0 3 * * 1#2", "after first"),
        ("0 3 * * 1-5", "@hourly", "after first, second"),
        ("0 3 */1 * *", "@weekly", "after first"),
        ("0 3 */2 */1 *", "@daily", "after first, second"),
        ("0 3 1-10 * *", "0 3 ? * 7", "after second"),
        ("0 3 L * *", "0 3 * * L5", "after first, second"),
        (None, None, "after first or second"),
    ],
)
def test_no_rarer_table_holds_a_mart_back(work, first, second, expected):
    work.flow("first", schedule={"cron": first})
    work.flow("second", schedule={"cron": second})
    model(work, "mart", "first", "second")
    assert dags(work)["mart"].trigger == expected
    [alone] = build_release(work.root, work.build("mart")).dags
    assert alone.trigger == expected


def test_the_pace_of_a_model_is_that_of_what_starts_it(work):
    work.flow("orders", schedule=NIGHTLY)
    work.flow("rates")
    model(work, "paid", "orders")
    model(work, "euros", "rates")
    model(work, "pounds", "rates")
    model(work, "mart", "paid", "euros")
    model(work, "both", "euros", "pounds")
    assert (dags(work)["mart"].trigger, dags(work)["both"].trigger) == (
        "after paid",
        "after euros, pounds",
    )
    assert work.pipeline("mart").plan.after == ("euros", "paid")


def test_schedule_after_is_obeyed_with_a_warning_if_it_waits_for_a_person(work):
    work.flow("orders", schedule=NIGHTLY)
    work.flow("rates")
    model(work, "mart", "orders", schedule={"after": "rates"})
    assert dags(work)["mart"].trigger == "after orders, rates"
    assert [each.code for each in release(work).warnings] == ["DPONE_UPSTREAM_BY_HAND"]


def hooked(work, name, sql):
    hooks = {"post_hook": [{"id": "ddl", "sql": sql}]}
    return work.process(name, {"sink.options.hooks": hooks})


VIEWS = [
    "CREATE MATERIALIZED VIEW IF NOT EXISTS analytics.daily ENGINE = SummingMergeTree ORDER BY d"
    " TTL d + INTERVAL 1 YEAR TO DISK 'cold' AS SELECT d, count() AS n FROM analytics.sales",
    "create materialized view analytics.mv on cluster c to analytics.daily as select 1 from sales",
    "CREATE MATERIALIZED VIEW a.one TO a.hourly AS SELECT 1 FROM `analytics`.`sales`;"
    " CREATE OR REPLACE VIEW analytics.daily AS SELECT * FROM a.hourly",
]


@pytest.mark.parametrize("sql", VIEWS)
def test_a_model_of_a_rollup_waits_for_the_load_behind_it(work, sql):
    reader = work.transform("a_mart", "SELECT * FROM analytics.daily")
    work.flow("shop", reader, hooked(work, "sales", sql))
    tasks = dags(work)["shop"].tasks
    assert [(task.id, task.upstream) for task in tasks] == [("sales", ()), ("a_mart", ("sales",))]

    work.flow("shop", work.process("sales"), schedule=NIGHTLY)
    work.flow("ddl", hooked(work, "other", sql))
    work.flow("mart", reader)
    assert dags(work)["mart"].trigger == "after shop"
    chosen = work.build(select=["+id:mart"]).pipelines
    assert [each.id for each in chosen] == ["ddl", "shop", "mart"]


def test_a_view_in_a_hook_makes_no_cycle(work):
    sales = hooked(work, "sales", VIEWS[0]) | {"depends_on": "before"}
    work.flow("shop", sales, work.transform("before", "SELECT * FROM analytics.daily"))
    assert work.pipeline().selected == ("before", "sales")


def test_verify_is_a_dag_of_independent_tasks_that_start_nothing(work):
    schedule = NIGHTLY | {"timezone": "Asia/Tokyo", "catchup": True, "start_date": "2025-01-01"}
    processes = [
        hooked(work, "sales", "SELECT 1") | {"execution": {"visibility": "group"}},
        work.transform("totals", "SELECT * FROM analytics.sales"),
        work.transform("clock", "SELECT now() AS t"),
        work.transform("day", "SELECT {interval_start:DateTime} AS t"),
    ]
    work.flow("shop", *processes, schedule=schedule)
    before = release(work)
    verify = {"cron": "0 5 * * 0", "exclude": "clock", "allow_extra": True}
    work.flow("shop", *processes, schedule=schedule, verify=verify)
    after = release(work)
    loads, spec = after.dags
    assert (spec.dag_id, spec.trigger) == ("shop.verify", "on 0 5 * * 0 (Asia/Tokyo)")
    assert [(task.id, task.upstream, task.outlet) for task in spec.tasks] == [
        ("sales", (), None),
        ("totals", (), None),
    ]
    assert (spec.verifies.allow_extra, spec.schedule.catchup, spec.leaves) == (True, False, [])
    [warning] = after.warnings
    assert "day will not be verified" in warning.message
    assert after.files["dags/shop.json"] == before.files["dags/shop.json"]
    fingerprints = {each.index.pipelines["shop"].semantic_fingerprint for each in (before, after)}
    assert (loads.verifies, len(fingerprints)) == (None, 2)


@pytest.mark.parametrize(
    ("verify", "said"),
    [
        ({}, "cron"),
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "@daily", "exclude": "shp"}, "no process 'shp'"),
        ({"cron": "@daily", "exclude": "shop"}, "No process is left"),
    ],
)
def test_mistakes_under_verify(work, verify, said):
    work.flow("shop", verify=verify)
    assert said in work.problem().message


def test_verify_leaves_out_files_that_the_interval_names(work):
    daily = work.process("daily") | {"source": {"type": "file", "path": "{interval_start:%j}.csv"}}
    work.flow("shop", work.process("sales"), daily, verify=NIGHTLY)
    assert [task.id for task in dags(work)["shop.verify"].tasks] == ["sales"]
