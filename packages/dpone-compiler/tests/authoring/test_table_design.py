"""What `check` knows of a table's design."""

import pytest

from dpone.contracts.design import Design

MERGE = {"sink.strategy": {"mode": "incremental_merge", "unique_key": "id"}}
BY_DAY = {"sink.strategy": {"mode": "partition_replace"}, "sink.options.partition_by": "day"}


def options(**keys):
    return {f"sink.options.{key}": value for key, value in keys.items()}


def test_every_key_reaches_the_plan(work):
    keys = options(
        engine="ReplacingMergeTree(day)",
        ttl="day + INTERVAL 1 YEAR TO VOLUME 'cold', day + INTERVAL 2 YEAR -- the law",
        codecs={"note": "CODEC(Delta, ZSTD(3))"},
        indexes={"by_type": "type TYPE set(10) GRANULARITY 4"},
        settings={"index_granularity": "4096", "ttl_only_drop_parts": True, "storage_policy": "s3"},
    )
    work.flow("orders", work.process(changes={**MERGE, **keys, "description": "Orders.\n"}))
    assert work.step().target.design == Design(
        engine="ReplacingMergeTree(day)",
        ttl="day + INTERVAL 1 YEAR TO VOLUME 'cold', day + INTERVAL 2 YEAR",
        codecs={"note": "Delta, ZSTD(3)"},
        indexes={"by_type": "type TYPE set(10) GRANULARITY 4"},
        settings={"index_granularity": 4096, "ttl_only_drop_parts": 1, "storage_policy": "s3"},
        comment="Orders.",
    )


def test_a_misspelt_setting_gets_a_suggestion_and_blocks_nothing(work):
    settings = {"index_granulartiy": 1, "min_age_to_force_merge_seconds": 1, "of_next_year": 1}
    work.flow("orders", work.process(changes=options(settings=settings)))
    assert work.step().target.design.settings == settings
    [warning] = work.build().warnings
    assert (warning.code, warning.severity) == ("DPONE_SETTING_UNKNOWN", "warning")
    assert "Did you mean 'index_granularity'" in warning.fixes[0].description


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (options(engine="SumingMergeTree"), "Did you mean 'SummingMergeTree'"),
        (options(engine="ReplicatedMergeTree('/a', 'b')"), "Write MergeTree"),
        (options(engine="MergeTree ORDER BY id"), "more than an engine"),
        (options(engine="MergeTree(day)"), "at most 0"),
        (options(engine="AggregatingMergeTree"), "Set order_by"),
        (options(engine="ReplacingMergeTree", order_by="id"), "Set a unique_key"),
        (MERGE | options(engine="SummingMergeTree", order_by="day"), "distinct rows"),
        (
            {"sink.strategy.mode": "incremental_append"}
            | options(engine="SummingMergeTree", order_by="id"),
            "could not tell which it has loaded",
        ),
        (
            BY_DAY
            | {"source.options.incremental_column": "day"}
            | options(engine="SummingMergeTree", order_by="id"),
            "Add day to order_by",
        ),
        (MERGE | options(engine="ReplacingMergeTree(dya)"), "no column 'dya'"),
        (options(ttl="2 years"), "not a TTL rule"),
        (options(ttl="day + INTERVAL 1 DAY; DROP TABLE x"), "';'"),
        (options(ttl="day + INTERVAL 1 DAY SETTINGS a = 1"), "no place here"),
        (options(ttl="(day + 1"), "never closed"),
        (options(ttl="dya + INTERVAL 1 DAY"), "no column 'dya'"),
        (MERGE | options(ttl="day + 1 GROUP BY id SET note = any(note)"), "folds old rows"),
        (options(codecs={"note": "ZTSD(3)"}), "Did you mean 'ZSTD'"),
        (options(codecs={"note": "Delta ZSTD"}), "commas"),
        (options(codecs={"not": "LZ4"}), "Did you mean 'note'"),
        (options(indexes={"a": "note"}), "status TYPE set(10)"),
        (options(indexes={"a": "note TYPE bloom"}), "bloom_filter"),
        (options(indexes={"a": "not TYPE minmax"}), "Did you mean 'note'"),
        (options(settings={"a = 1, b": 2}), "not a setting's name"),
    ],
)
def test_a_mistake_is_found_offline(work, changes, words):
    tables = {"public.orders": dict.fromkeys(["id", "day", "note"], "Int32")}
    work.write("pipelines/orders/columns.yaml", {"schema": "dpone.columns.v1", "tables": tables})
    work.flow("orders", work.process(changes=changes))
    problem = work.problem()
    assert words in f"{problem.message} {problem.fixes[0].description}"


@pytest.mark.parametrize("one_pipeline", [True, False])
def test_processes_that_share_a_table_may_not_declare_it_differently(work, one_pipeline):
    def write(**keys):
        first = work.process("orders", MERGE | options(ttl="day + 1", codecs={"id": "LZ4"}))
        second = work.process("returns", MERGE | {"sink.table.name": "orders"} | options(**keys))
        work.flow("orders", first, *[second] * one_pipeline)
        if not one_pipeline:
            work.flow("returns", second)

    write(ttl="day+1", codecs={"day": "ZSTD"})
    work.build()
    write(ttl="day + 2")
    assert all("declares ttl otherwise" in problem.message for problem in work.problems())


def test_only_a_written_fail_stops_a_full_refresh_from_dropping_a_column(work):
    for keys, stops in [({}, False), ({"on_missing_column": "fail"}, True)]:
        work.flow("orders", work.process(changes=options(schema_evolution=keys)))
        assert work.step().target.loses_no_column is stops
