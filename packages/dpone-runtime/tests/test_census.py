"""The count by which a lost part is told from rows that have expired."""

import pytest

from dpone.runtime.clickhouse.schema import open_schema
from dpone.runtime.clickhouse.tables import describe_tables
from dpone.runtime.target.contents import read_contents
from dpone.runtime.target.journal import Views
from dpone.runtime.target.state import ExistingTable
from dpone.runtime.views.census import lacks_rows, take_census

# Each rule, and how many of the two rows it is sure to keep for now.
RULES = {
    "at + INTERVAL 1 DAY": 1,
    "toDate(at) + 2 WHERE id = 2, at + INTERVAL 1 YEAR WHERE v = 1": 2,
    "at + INTERVAL 1 DAY GROUP BY id SET v = sum(v), at = max(at)": 1,
    "at + INTERVAL 1 DAY RECOMPRESS CODEC(ZSTD)": 2,
}


@pytest.mark.parametrize("dw", ["http", "http-25.8"], indirect=True)
def test_every_kind_of_ttl_is_counted(dw):
    for n, (rule, lasting) in enumerate(RULES.items()):
        dw.execute(
            f"CREATE TABLE dw.t{n} (id Int8, at DateTime, v Nullable(Int64)) ENGINE = MergeTree"
            f" ORDER BY id TTL {rule}",
            f"INSERT INTO dw.t{n} SELECT number + 1, now() - 864000 * (1 - number), NULL"
            " FROM numbers(2)",
        )
        schema = open_schema(dw.client, "dw", create=False)
        [info] = describe_tables(schema, [f"t{n}"]).values()
        census = take_census(schema, info, dw.value("SELECT toInt64(now())"), "incremental_merge")
        table = ExistingTable(info, read_contents(schema, [info.name])[info.name], 2)
        assert sum(census.rows.values()) == lasting
        assert not lacks_rows(schema, table, Views(census=census))
        dw.execute(f"TRUNCATE TABLE dw.t{n}")
        assert lacks_rows(schema, table, Views(census=census))
