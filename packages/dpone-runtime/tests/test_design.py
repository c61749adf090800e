"""A table's engine, TTL, codecs, indexes, settings and comment, as a pipeline declares them."""

import pytest

from dpone.contracts.design import Design
from dpone.runtime.clickhouse.definition import Definition
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.tables import definition_in
from testbed.fixtures_loads import append, file, merge, query, step, table

on_one = pytest.mark.parametrize("dw", ["http"], indirect=True)
on_both = pytest.mark.parametrize("dw", ["native", "http-25.8"], indirect=True)

FIRST = Design(
    ttl="day + INTERVAL 70 YEAR",
    codecs={"note": "ZSTD(3)", "id": "Delta, LZ4"},
    indexes={"by note": "note TYPE tokenbf_v1(512, 2, 0)"},
    settings={"index_granularity": 4096},
    comment="One row per order; it's `plain` text.",
)
SECOND = Design(
    ttl="day + INTERVAL 75 YEAR",
    codecs={"note": "LZ4HC(5)"},
    indexes={"by_day": "day TYPE minmax GRANULARITY 4"},
    settings={"merge_with_ttl_timeout": 60},
    comment="Orders.",
)


def defined(dw):
    where = "database = 'dw' AND name = 't'"
    return definition_in(dw.value(f"SELECT create_table_query FROM system.tables WHERE {where}"))


def parts(dw):
    return dw.client.query(
        "SELECT hash_of_all_files FROM system.parts WHERE table = 't' AND active"
    )


@on_both
def test_an_integer_that_leads_the_sort_key_has_a_codec_that_follows_its_type(dw):
    dw.write("id,n\n1,5\n2,6\n")
    for of, codec in [
        ("Int32", "Delta(4), Default"),
        ("Int64", "Delta(8), Default"),
        ("String", ""),
    ]:
        dw.load(mirror(file(), column_types={"id": of}))
        columns = Definition.parse(defined(dw)).columns
        assert (columns["id"].type, columns["id"].codec, columns["n"].codec) == (of, codec, "")
        assert dw.client.query("SELECT toString(id), n FROM dw.t ORDER BY n") == [
            ("1", 5),
            ("2", 6),
        ]


@on_both
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_new_type_leaves_alone_the_codecs_that_a_user_chose(dw, by_hand):
    dw.write("id,n\n1,5\n")
    if by_hand:
        dw.execute("CREATE TABLE dw.t (id Int32, n Int32) ENGINE MergeTree ORDER BY (n, id)")
    dw.load(merge(file(), column_types={"id": "Int32", "n": "Int32"}))
    dw.execute("ALTER TABLE dw.t MODIFY COLUMN n CODEC(Delta, Default)")
    dw.load(merge(file(), column_types={"id": "Int64", "n": "Int64"}))
    columns = Definition.parse(defined(dw)).columns
    assert "Int64" in columns["n"].type
    assert columns["n"].codec == "Delta(4), Default"
    assert columns["id"].codec == ("" if by_hand else "Delta(8), Default")


def mirror(source, **options):
    return merge(source, delete_missing=True, **options)


@pytest.mark.parametrize(
    ("dw", "strategy"), [("native", step), ("http", mirror), ("http-25.8", append)], indirect=["dw"]
)
def test_a_design_is_applied_when_it_is_written_edited_and_removed(dw, strategy):
    dw.write("id,day,note\n1,2024-01-05,a\n2,2024-01-06,b\n")
    dw.load(strategy(file(), design=FIRST))
    for text in (
        "`note` String CODEC(ZSTD(3))",
        "CODEC(Delta(8), LZ4)",
        "INDEX `by note` note TYPE tokenbf_v1(512, 2, 0)",
        "day + toIntervalYear(70)",
        "index_granularity = 4096",
    ):
        assert text in defined(dw)
    assert dw.value("SELECT comment FROM system.tables WHERE name = 't'") == FIRST.comment

    dw.load(strategy(file(), design=SECOND))
    found = Definition.parse(defined(dw))
    assert [found.columns[name].codec for name in ("id", "note")] == ["", "LZ4HC(5)"]
    assert found.indexes == SECOND.indexes and found.comment == "'Orders.'"
    assert "day + toIntervalYear(75)" in found.clauses["TTL"]
    assert found.settings["index_granularity"] == "8192"
    assert strategy is step or dw.load(strategy(file(), design=SECOND)).status == "unchanged"

    dw.load(strategy(file()))
    assert not any(word in defined(dw) for word in ("TTL", "CODEC", "INDEX", "COMMENT", "ttl"))
    assert dw.rows("id, day, note") == ["1|2024-01-05|a", "2|2024-01-06|b"]


@on_one
def test_an_edit_keeps_history_and_what_was_added_by_hand(dw):
    def day(number, **options):
        return merge(query(f"SELECT {number} AS id, today() AS day, 'a' AS note"), **options)

    dw.load(day(1, design=FIRST))
    dw.execute("ALTER TABLE dw.t ADD INDEX mine id TYPE minmax")
    dw.load(day(2, design=SECOND, order_by=("note", "id"), partition_by="id % 2"))
    found = Definition.parse(defined(dw))
    assert list(found.indexes) == ["mine", "by_day"]
    assert dw.rows("id, _partition_id") == ["1|1", "2|0"]
    assert found.clauses["ORDER BY"] == "(note, id)"

    dw.execute("ALTER TABLE dw.t REMOVE TTL")
    assert dw.load(day(2, design=SECOND)).status == "loaded" and "TTL" in defined(dw)
    before = parts(dw)
    dw.load(day(2, design=SECOND.model_copy(update={"comment": "New."})))
    assert parts(dw) == before and defined(dw).endswith("COMMENT 'New.'")


@on_both
def test_a_ttl_removes_old_rows_and_never_one_whose_time_is_null(dw):
    load = merge(file(), design=Design(ttl="day + INTERVAL 10 YEAR DELETE WHERE id > 0"))
    dw.write("id,day\n1,2001-01-01\n2,2090-01-01\n")
    dw.load(load)
    dw.write("id,day\n3,\n")
    dw.load(load)
    dw.execute("OPTIMIZE TABLE dw.t FINAL")
    assert dw.rows() == ["2|2090-01-01", "3|NULL"]


@on_both
@pytest.mark.parametrize(
    ("of", "last", "ttl"),
    [
        ("Date", "2149-06-06", "day + INTERVAL 10 DAY"),
        ("Nullable(DateTime('UTC'))", "2106-02-07", "day + INTERVAL 10 YEAR WHERE id > 0"),
        ("DateTime64(9, 'UTC')", "2262-04-11", "greatest(day, since) + INTERVAL 1 YEAR"),
        ("Date32", "2160-01-01", "toStartOfMonth(day) + INTERVAL 1 YEAR"),
    ],
)
def test_a_ttl_keeps_a_row_whose_time_would_wrap_round(dw, of, last, ttl):
    dw.write(f"id,day,since\n1,2001-01-01,2001-01-01\n2,{last},2001-01-01\n")
    load = merge(file(), design=Design(ttl=ttl), column_types={"day": of})
    dw.load(load)
    dw.execute("OPTIMIZE TABLE dw.t FINAL")
    assert dw.rows("id") == ["2"]


@on_one
def test_verify_expects_no_expired_row_and_misses_no_other(dw):
    dw.write("id,day\n1,2001-01-01\n2,2090-01-01\n")
    load = merge(file(), design=Design(ttl="day + INTERVAL 1 YEAR"))
    dw.load(load)
    dw.execute("OPTIMIZE TABLE dw.t FINAL")
    assert dw.verify(load).differences == ()
    dw.execute("DELETE FROM dw.t WHERE id = 2")
    assert [(each.kind, each.count) for each in dw.verify(load).differences] == [("missing", 1)]


@on_both
def test_sums_do_not_wrap_round_and_verify_adds_them_up_too(dw):
    def sums(rows):
        select = (
            "SELECT number % 3 AS shop, toNullable(shop > 0 ? 1 : 0) AS n,"
            f" CAST(9999999 * n, 'Decimal(9, 2)') AS price FROM numbers({rows})"
        )
        return step(query(select), order_by=("shop",), design=Design(engine="SummingMergeTree"))

    dw.load(sums(900))
    assert dw.rows("sum(n), sum(price)") == ["600|5999999400"] and dw.types()["shop"] == "UInt8"
    assert dw.verify(sums(900)).differences == ()
    assert {each.kind for each in dw.verify(sums(899)).differences} == {"missing", "extra"}


@pytest.mark.parametrize("dw", ["native"], indirect=True)
def test_a_longer_ttl_brings_back_the_rows_that_the_source_still_has(dw, shop):
    shop.execute(
        "CREATE TABLE t (id int PRIMARY KEY, day date NOT NULL);"
        " INSERT INTO t VALUES (1, '2001-01-01'), (2, '2020-01-01')"
    )
    dw.load(mirror(table(), design=Design(ttl="day + INTERVAL 20 YEAR")))
    dw.execute("OPTIMIZE TABLE dw.t FINAL")
    assert dw.rows("id") == ["2"]
    dw.load(mirror(table(), design=Design(ttl="day + INTERVAL 80 YEAR")))
    assert dw.rows("id") == ["1", "2"]


@on_one
def test_a_table_made_by_hand_changes_only_once_it_has_agreed_with_the_pipeline(dw):
    def load(**design):
        return merge(query("SELECT 1 AS id, today() AS day"), design=Design(**design))

    dw.execute(
        "CREATE TABLE dw.t (id UInt8, day Date) ENGINE = MergeTree ORDER BY id"
        " TTL day + INTERVAL 5 YEAR"
    )
    dw.refuse(load(ttl="day + INTERVAL 1 YEAR"), "DPONE_TARGET_DESIGN_DIFFERS")
    dw.load(load(ttl="day+interval 5 year"))
    dw.load(load(ttl="day + INTERVAL 1 YEAR"))
    assert "toIntervalYear(1)" in defined(dw)


@on_one
def test_processes_that_share_a_table_do_not_undo_each_other(dw):
    source = query("SELECT 1 AS id, today() AS day, 'a' AS note")
    one = merge(source, name="one", shared=True, design=FIRST)
    other = merge(source, name="other", shared=True, design=Design(comment="Other."))
    dw.load(one)
    before = dw.version()
    for load in (other, one, other):
        dw.load(load)
    assert dw.version() == before


@on_one
@pytest.mark.parametrize(
    ("design", "words"),
    [
        (Design(ttl="nope + INTERVAL 1 DAY"), "nope"),
        (Design(codecs={"vv": "LZ4"}), "Did you mean v?"),
        (Design(settings={"index_granularty": 1}), "index_granularty"),
        (Design(settings={"max_threads": 1}), "max_threads"),
    ],
)
def test_a_design_that_the_server_cannot_follow_changes_nothing(dw, design, words):
    source = query("SELECT 1 AS id, 2 AS v")
    dw.load(merge(source))
    problem = dw.refuse(merge(source, design=design), "DPONE_DESIGN_INVALID")
    assert words in problem.message + problem.fixes[0].description


STATES = (
    "SELECT number % 2 AS shop, sumState(number) AS total, uniqState(number % 6) AS buyers,"
    " quantilesState(0.5)(number) AS middle, maxSimpleState(number) AS most,"
    " sumMapState([1], [number]) AS by_kind FROM numbers({}) GROUP BY shop, number % 4"
)


@pytest.mark.parametrize(
    ("dw", "mode", "by_hand"),
    [
        ("http", "full_refresh", False),
        ("native", "partition_replace", False),
        ("http-25.8", "full_refresh", True),
        ("http-25.8", "partition_replace", True),
    ],
    indirect=["dw"],
)
def test_states_load_into_an_aggregating_table(dw, mode, by_hand):
    options = {"order_by": ("shop",), "partition_by": "shop"}
    if by_hand:
        dw.execute(
            "CREATE TABLE dw.t ENGINE = AggregatingMergeTree PARTITION BY shop ORDER BY shop"
            f" EMPTY AS {STATES.format(1)}"
        )
    else:
        options["design"] = Design(engine="AggregatingMergeTree")
    for rows in (20, 10):
        dw.load(step(query(STATES.format(rows)), mode, **options))
    assert "AggregatingMergeTree" in defined(dw)
    for rows, differs in ((10, False), (11, True)):
        verdict = dw.verify(step(query(STATES.format(rows)), mode, **options))
        assert bool(verdict.differences) == differs
    assert dw.client.query(
        "SELECT shop, sumMerge(total), uniqMerge(buyers), max(most) FROM dw.t GROUP BY 1 ORDER BY 1"
    ) == [(0, 20, 3, 8), (1, 25, 3, 9)]


@on_both
def test_a_merge_replaces_states_and_may_have_plain_columns_beside_them(dw):
    states = (
        "SELECT number % 2 AS id, 'a' AS v, uniqState(number) AS u FROM numbers({}) GROUP BY id"
    )
    for rows in (4, 6):
        source, design = query(states.format(rows)), Design(engine="AggregatingMergeTree")
        dw.load(merge(source, design=design, lineage="minimal"))
    assert dw.rows("id, v, finalizeAggregation(u)") == ["0|a|3", "1|a|3"]


@on_one
def test_a_summing_table_is_loaded_wherever_its_sums_stay_right(dw):
    design = Design(engine="SummingMergeTree")
    dw.write("shop,n\na,1\na,2\nb,4\n")
    for _ in range(2):
        dw.load(step(file(), order_by=("shop",), design=design))
    assert dw.rows() == ["a|3", "b|4"]
    dw.write("shop,n\na,5\nc,0\n")
    for _ in range(2):
        dw.load(merge(file(), "shop", design=design))
    assert dw.value("SELECT sum(n) FROM dw.t") == 9
    for wrong in (append(file(), design=design), merge(file(), ("shop", "n"), design=design)):
        dw.refuse(wrong, "DPONE_TARGET_ENGINE_UNSUPPORTED")
    dw.write("shop,n,clerk\na,1,x\na,2,y\n")
    loose = step(file(), order_by=("shop",), design=design)
    assert "clerk" in dw.refuse(loose, "DPONE_TARGET_ENGINE_UNSUPPORTED").message
    dw.write("shop,n,day\na,1,2024-01-05\na,2,2024-01-06\n")
    monthly = step(file(), order_by=("shop",), partition_by="toYYYYMM(day)", design=design)
    assert "the day of" in dw.refuse(monthly, "DPONE_TARGET_ENGINE_UNSUPPORTED").message
    dw.load(step(file(), order_by=("shop",), partition_by="(day, shop)", design=design))
    assert dw.rows() == ["a|1|2024-01-05", "a|2|2024-01-06"]


@on_one
def test_a_definition_is_put_together_as_it_was_taken_apart(dw):
    dw.execute(
        "CREATE TABLE dw.t (TTL Date, `a, b` Enum8('x)' = 1) DEFAULT 'x)' COMMENT 'CODEC('"
        " CODEC(LZ4), CODEC Tuple(a Int8, b String),"
        " n Int8 DEFAULT TTL > '2020-01-01' TTL TTL + INTERVAL 1 DAY,"
        " e String EPHEMERAL, COMMENT UInt8 ALIAS n, CONSTRAINT c CHECK n >= 0, v UInt8)"
        " ENGINE = ReplacingMergeTree(v) PARTITION BY TTL PRIMARY KEY TTL ORDER BY (TTL, `a, b`)"
        " TTL TTL + INTERVAL 1 DAY, TTL RECOMPRESS CODEC(ZSTD(1)) COMMENT 'SETTINGS x'"
    )
    before = defined(dw)
    found = Definition.parse(before)
    assert found.columns["a, b"].codec == "LZ4" and found.columns["n"].after.startswith("TTL TTL")
    dw.execute("DROP TABLE dw.t", f"CREATE TABLE dw.t {found}")
    assert defined(dw) == before


def test_an_engine_is_replicated_where_its_database_needs_that():
    path = "'/clickhouse/tables/{uuid}', '{replica}'"
    for schema, text in [
        (Schema(None, "dw", "Atomic", "main"), f"ReplicatedSummingMergeTree({path}, (a, b))"),
        (Schema(None, "dw", "Replicated"), "ReplicatedSummingMergeTree((a, b))"),
    ]:
        assert schema.engine("SummingMergeTree((a, b))") == text
        assert Definition({}, {"ENGINE": text}).engine == "SummingMergeTree((a, b))"
