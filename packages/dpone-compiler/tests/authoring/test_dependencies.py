"""Dependencies within and across pipelines, and selectors."""

import pytest

from dpone.gitops.release import build_release, write_release


@pytest.fixture
def shop(work):
    """raw.orders feeds marts.daily, which feeds marts.all_time; report waits for marts."""
    work.flow(
        "raw", work.process("orders"), work.process("users"), **{"metadata.tags": ["nightly"]}
    )
    daily = work.transform("daily", "SELECT * FROM analytics.orders")
    all_time = work.transform("all_time", "SELECT * FROM daily")
    work.flow("marts", all_time, daily, **{"metadata.domain": "sales", "metadata.owner": "ana"})
    work.flow(
        "final", work.process("report", {"source.type": "mssql"}), schedule={"after": "marts"}
    )
    return work


def chosen(work, ref=None, **options):
    return " ".join(name for each in work.build(ref, **options).pipelines for name in each.selected)


def test_order_follows_the_tables_that_sql_reads(shop):
    assert [(each.id, each.plan.after, each.selected) for each in shop.build().pipelines] == [
        ("raw", (), ("orders", "users")),
        ("marts", ("raw",), ("daily", "all_time")),
        ("final", ("marts",), ("report",)),
    ]
    assert shop.pipeline("marts").plan == shop.build().pipelines[1].plan


def reading(work, name, table, connection, into="warehouse"):
    """Loads analytics.<name> from analytics.<table>, in ClickHouse."""
    source = {"type": "clickhouse", "connection_ref": connection}
    source["table"] = {"schema": "analytics", "name": table}
    return work.process(name, {"source": source, "sink.connection_ref": into})


@pytest.mark.parametrize("connection", ["warehouse", "read_only"])
def test_a_reader_waits_for_the_writer_under_any_connection_name(shop, connection):
    shop.flow("copy", reading(shop, "copy", "users", connection))
    assert shop.pipeline("copy").plan.after == ("raw",)
    assert chosen(shop, select=["+id:copy"]) == "users copy"
    shop.flow("both", reading(shop, "a_mart", "z_input", connection), shop.process("z_input"))
    assert shop.pipeline("both").selected == ("z_input", "a_mart")


def test_a_writer_under_the_same_name_rules_out_its_namesakes(shop):
    shop.flow("mirror", shop.process("orders", {"sink.connection_ref": "lake"}))
    assert shop.pipeline("marts").plan.after == ("raw",)


def test_a_copy_of_a_table_is_not_that_table(work):
    work.flow("copy", reading(work, "events", "events", "lake"))
    work.flow("mart", reading(work, "mart", "events", "lake"))
    assert [each.plan.after for each in work.build().pipelines] == [(), ()]


def test_a_namesake_never_makes_a_cycle(work):
    work.flow("first", reading(work, "first", "second", "lake"))
    work.flow("second", reading(work, "second", "first", "warehouse"))
    assert [each.plan.after for each in work.build().pipelines] == [(), ("first",)]


@pytest.mark.parametrize(
    ("alias", "table"), [(", 2 AS analytics", "analytics.users"), ("", "(analytics.users)")]
)
def test_a_table_after_in_is_read(shop, alias, table):
    shop.flow("active", shop.transform("active", f"SELECT 1 AS id{alias} WHERE id IN {table}"))
    assert shop.pipeline("active").plan.after == ("raw",)


def test_a_query_may_read_its_own_target(work):
    work.flow("mart", work.transform("mart", "SELECT * FROM analytics.mart"))
    assert work.step().depends_on == ()


def test_a_misspelling_of_its_own_name_in_depends_on(work):
    work.flow("shop", work.process("orders", {"depends_on": ["ordres"]}))
    assert work.problem().fixes[0].description.startswith("Did you mean 'orders'? That is this")


def test_a_cycle_within_a_pipeline(work):
    first = work.transform("first", "SELECT * FROM analytics.second")
    work.flow("shop", first, work.process("second", {"depends_on": "first"}))
    assert "first -> second -> first" in work.problem().message


def test_a_cycle_across_pipelines_fails_only_those_in_it(shop):
    shop.flow("raw", shop.process("orders"), schedule={"after": ["marts"]})
    assert "marts -> raw -> marts" in shop.problem().message
    assert shop.problem("raw").code == "DPONE_DEPENDENCY_CYCLE"
    assert chosen(shop, "final") == "report"


def test_every_pipeline_on_a_cycle_is_named_when_cycles_overlap(work):
    after = {"aa": ["bb", "dd"], "bb": ["aa", "cc"], "cc": ["aa"], "dd": ["aa"], "ee": ["cc"]}
    for name, earlier in after.items():
        work.flow(name, schedule={"after": earlier})
    assert [found.message.rpartition(": ")[2] for found in work.problems()] == [
        "aa -> bb -> aa.",
        "cc -> aa -> bb -> cc.",
        "dd -> aa -> dd.",
    ]
    assert work.problem("cc").code == "DPONE_DEPENDENCY_CYCLE"
    assert work.pipeline("ee").id == "ee"


def test_a_broken_pipeline_fails_only_when_it_is_asked_for(shop):
    shop.write("pipelines/broken/pipeline.yaml", "kind: [")
    assert (
        shop.problem().path
        == shop.problem(select=["tag:nightly"]).path
        == "pipelines/broken/pipeline.yaml"
    )
    assert shop.build("raw").warnings == ()
    assert chosen(shop, select=["id:raw"]) == "orders users"
    assert chosen(shop, exclude=["id:broken"]) == "orders users daily all_time report"
    assert [found.code for found in shop.build("marts").warnings] == ["DPONE_DEPENDENCY_UNCHECKED"]


def test_a_broken_pipeline_still_counts_as_the_writer_of_its_targets(shop):
    shop.flow("other", shop.process("other", {"sink.stratgy": 1}))
    assert shop.build("marts").warnings == ()
    shop.flow("raw", shop.process("orders", {"source.type": "msql"}))
    assert shop.pipeline("marts").plan.after == ("raw",)
    assert [found.path for found in shop.build("marts").warnings] == ["pipelines/raw/pipeline.yaml"]
    assert chosen(shop, "marts", select=["+process:daily"]) == "daily"
    shop.flow("again", shop.process("orders"))
    assert shop.problem("again").code == "DPONE_TARGET_SHARED"


@pytest.mark.parametrize(
    "strategy",
    [
        {"mode": "full_refresh"},
        {"mode": "partition_replace"},
        {"mode": "incremental_merge", "unique_key": "id", "delete_missing": True},
    ],
)
def test_a_shared_target_cannot_be_replaced(work, strategy):
    adds = {"sink.table.name": "orders", "sink.strategy.mode": "incremental_append"}
    replaces = work.process("orders", {"sink.strategy": strategy, "sink.options.partition_by": "d"})
    work.flow("one", replaces, work.process("more", adds))
    assert work.problem().code == "DPONE_TARGET_SHARED"
    work.flow("one", replaces)
    work.flow("two", work.process("more", adds))
    for ref in (None, "one", "two"):
        assert work.problem(ref).path == "pipelines/one/pipeline.yaml"
    work.flow("one", work.process("orders", adds))
    assert work.pipeline("one").plan.steps[0].target.shared


@pytest.mark.parametrize(
    ("select", "exclude", "expected"),
    [
        ("id:raw", "", "orders users"),
        ("process:daily process:raw.users", "", "users daily"),
        ("+process:all_time", "", "orders daily all_time"),
        ("process:orders+", "", "orders daily all_time report"),
        ("+process:daily+", "id:final", "orders daily all_time"),
        ("tag:night*", "process:users", "orders"),
        ("domain:sales", "", "daily all_time"),
        ("", "owner:ana+", "orders users"),
        ("source:mssql source:analytics.orders", "", "daily report"),
    ],
)
def test_selectors(shop, select, exclude, expected):
    assert chosen(shop, select=select.split(), exclude=exclude.split()) == expected


def test_selectors_narrow_a_reference(shop):
    assert chosen(shop, "marts", select=["process:orders+"]) == "daily all_time"
    assert shop.problem("marts", select=["process:users"]).code == "DPONE_SELECTOR_EMPTY"


@pytest.mark.parametrize(
    ("selector", "fix"),
    [
        ("orders", "process:orders"),
        ("+marts", "+id:mart"),
        ("tags:nightly", "Did you mean 'tag'"),
        ("process:ordres", "Did you mean 'orders'"),
        ("state:new", "state:modified"),
        ("state:modified", "--state"),
    ],
)
def test_bad_selectors_are_bad_usage(shop, selector, fix):
    problem = shop.problem(select=[selector])
    assert problem.exit_code == 2
    assert fix in problem.fixes[0].description


def test_state_modified_compares_meaning_with_a_release(shop):
    state = write_release(build_release(shop.root, shop.build()), shop.root / "releases")
    file = shop.root / "pipelines/marts/pipeline.yaml"
    file.write_text("# A comment\n" + file.read_text())
    assert chosen(shop, select=["state:modified"], state=state) == ""
    file.write_text(file.read_text().replace("SELECT *", "SELECT id"))
    shop.flow("added")
    assert chosen(shop, select=["state:modified"], state=state) == "added daily all_time"
    index = state / "airflow-index.json"
    assert chosen(shop, select=["state:modified+"], state=index) == "added daily all_time report"
