"""`dpone status` and the site judge each table alike, by its own loads and those upstream."""

import json
import re
import shutil
import socket
from contextlib import closing
from datetime import timedelta

import pytest

from dpone.api.inspecting import status
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.connections.endpoint import Endpoint

pytestmark = pytest.mark.slow

NOT_NULL = {"type": "not_null", "column": "note"}
GOOD, MORE, BAD = "id,note\n1,a\n", "id,note\n1,a\n2,b\n", "id,note\n1,a\n77001,\n"


def process(name, reads=None, *, into=None, gates=(), via="clickhouse_dev", mode=None, **more):
    """Loads data/NAME.csv into dw.NAME, or else the tables that it `reads`."""
    source = {"type": "file", "path": f"data/{name}.csv"}
    if reads:
        sql = " UNION ALL ".join(f"SELECT id FROM dw.{table}" for table in reads.split())
        source = {"type": "clickhouse", "connection_ref": via, "options": {"query": {"sql": sql}}}
    merge = {"mode": "incremental_merge", "unique_key": "id"}
    sink = {"type": "clickhouse", "connection_ref": more.pop("onto", "clickhouse_dev")}
    sink["table"] = {"schema": "dw", "name": into or name}
    sink["strategy"] = {"mode": mode or "full_refresh"} if reads or mode else merge
    return {"name": name, "source": source, "sink": sink, "quality": {"gates": gates}, **more}


class Project:
    def __init__(self, cli, write, root, client):
        self.cli, self.write, self.root, self.sql = cli, write, root, client.command

    def pipelines(self, **processes):
        for name, listed in processes.items():
            flow = {"kind": "dpone.flow.v1", "metadata": {"id": name}, "processes": listed}
            self.write({f"pipelines/{name}/pipeline.yaml": json.dumps(flow)})

    def run(self, words="", status=0, **files):
        self.write({f"data/{name}.csv": text for name, text in files.items()})
        result = self.cli(f"run {words}")
        assert result.status == status, result.err

    def unhealthy(self, words=""):
        """Each such process's health, and the tables at which its causes lie."""
        steps = self.cli(f"status --format json {words}").json["steps"]
        return {
            step["step"]: " ".join([step["health"], *(each["table"] for each in step["causes"])])
            for step in steps
            if step["health"] != "ok"
        }

    def site(self, words=""):
        """Each table's health, inputs and text, by its link."""
        assert self.cli(f"docs {words}").status == 0
        pages = re.findall(
            r'<article id="([^"]+)" data-health="(\w*)".*?data-inputs="(.*?)".*?>(.*?)</article>',
            (self.root / ".dpone/docs/index.html").read_text(),
            re.DOTALL,
        )
        return {
            key.removesuffix("@clickhouse_dev"): (health, inputs, re.sub(r"<[^>]*>", "", text))
            for key, health, inputs, text in pages
        }


@pytest.fixture
def project(cli, write, root):
    """Its engine stays open, which spares each command the start of one."""
    cli("init project")
    endpoint = Endpoint("clickhouse_dev", "clickhouse", embedded=str(root / ".dpone/data"))
    with closing(connect(endpoint)) as client:
        yield Project(cli, write, root, client)


def test_a_failure_makes_stale_all_that_reads_it_or_is_skipped_for_it(project):
    project.pipelines(
        shop=[
            process("orders", gates=[NOT_NULL]),
            process("items"),
            process("shops"),
            process("export", depends_on=["orders"]),
        ],
        mart=[process("mart", "orders"), process("report", "mart")],
        by_item=[process("by_item", "items")],
        by_shop=[process("by_shop", "shops")],
    )
    project.run(orders=GOOD, items=GOOD, shops=GOOD, export=GOOD)
    assert project.cli("status --fail-on warning").status == 0

    # by_shop is skipped too, but it has missed nothing.
    project.run(status=1, orders=BAD, items=MORE)
    stale = dict.fromkeys(["mart", "report", "export", "by_item"], "stale dw.orders")
    assert project.unhealthy() == {"orders": "failed dw.orders", **stale}
    why = "dw.orders failed the gate not_null_note (1 offending row)."
    alone = project.cli("status -s process:report --fail-on stale")
    assert (alone.status, f"mart/report: Stale, because {why}" in alone.out) == (1, True)
    assert project.cli("status mart --fail-on failed").status == 0
    site = project.site()
    healths = [site[f"dw.{name}"][0] for name in ("orders", "by_shop", *stale)]
    assert healths == ["failed", "ok", *["stale"] * 4]
    assert f"Stale, because {why}" in site["dw.report"][2]
    assert "its runs wait for dw.orders, which failed the gate" in site["dw.by_item"][2]
    assert "77001" not in (project.root / ".dpone/docs/index.html").read_text()

    # A run by hand gives the mart nothing newer. A broken pipeline elsewhere hides nothing.
    project.run("-s id:mart -s id:by_item")
    project.write({"pipelines/broken/pipeline.yaml": "kind: nonsense"})
    assert project.unhealthy("mart") == dict.fromkeys(["mart", "report"], "stale dw.orders")
    assert project.unhealthy("by_item") == {}


def test_a_table_older_than_its_inputs_is_stale_through_views_and_rollups(project):
    related = {"type": "relationships", "column": "id", "to": "dw.orders", "field": "id"}
    project.pipelines(shop=[process("orders"), process("items", gates=[related])])
    project.run(orders=GOOD, items=GOOD)
    project.sql(
        "CREATE MATERIALIZED VIEW dw.rollup ENGINE = MergeTree ORDER BY id POPULATE"
        " AS SELECT id FROM dw.orders"
    )
    assert project.site()["dw.rollup"][1] == "dw.orders@clickhouse_dev"
    project.pipelines(
        views=[process("open", "orders", mode="view")],
        marts=[process("a", "open"), process("b", "rollup"), process("c", "a")],
    )
    assert project.cli("status --fail-on stale --format json").codes == ["DPONE_STATUS_UNHEALTHY"]
    project.run()
    project.run("shop")
    assert project.unhealthy() == {}

    project.run("-s process:orders", orders=MORE)
    assert project.unhealthy() == {"a": "stale dw.a", "b": "stale dw.b", "c": "stale dw.a"}
    assert project.unhealthy("-s process:b") == {"b": "stale dw.b"}
    project.run("marts")
    assert project.unhealthy("--max-age 1h") == {}
    [items] = status(max_age=timedelta(microseconds=1), select=["process:items"])
    assert (items.health, "no good run for over" in items.causes[0].reason) == ("stale", True)
    assert project.cli("status --max-age soon").status == 2

    project.sql("DROP TABLE dw.a")
    assert project.unhealthy() == {"a": "failed dw.a", "c": "stale dw.a"}


def test_two_writers_a_second_connection_name_and_a_warn_gate(project, root):
    with (root / "environments/dev.yaml").open("w") as file:
        folder = {"type": "clickhouse", "embedded": ".dpone/data"}
        both = {"clickhouse_dev": folder, "reader": folder}
        json.dump({"schema": "dpone.environment.v1", "connections": both}, file)
    project.pipelines(
        east=[process("east", into="orders")],
        west=[process("west", into="orders", gates=[NOT_NULL])],
        mart=[process("mart", "orders", via="reader")],
        notes=[
            process("notes", gates=[NOT_NULL | {"severity": "warn"}], mode="incremental_append")
        ],
    )
    project.run(east=GOOD, west=MORE, notes=BAD)
    codes = [project.cli(f"status --fail-on {each}").status for each in ("stale", "warning")]
    assert codes == [0, 1]

    # The second run of notes reads no file, and the row that was warned of is still there.
    project.run(status=1, west=BAD)
    expected = {"west": "failed dw.orders", "mart": "stale dw.orders", "notes": "warning dw.notes"}
    assert project.unhealthy() == expected
    site = project.site()
    assert [key for key in site if key.startswith("dw.")] == ["dw.mart", "dw.notes", "dw.orders"]
    assert site["dw.mart"][:2] == ("stale", "dw.orders@clickhouse_dev")
    assert site["dw.orders"][0] == project.site("east")["dw.orders"][0] == "failed"
    assert "west/west failed the gate not_null_note" in site["dw.orders"][2]
    assert "It has a warning from the gate not_null_note" in site["dw.notes"][2]

    project.run(west=MORE, notes="id,note\n5,e\n")
    assert project.unhealthy() == {}


def test_what_no_pipeline_loads_any_more_is_listed(project, root, monkeypatch):
    project.pipelines(
        shop=[process("orders")], old=[process("old")], mart=[process("mart", "orders")]
    )
    project.run(orders=GOOD, old=GOOD)
    project.sql("CREATE TABLE dw.by_hand (id Int8) ENGINE = MergeTree ORDER BY id")
    shutil.rmtree(root / "pipelines/old")
    project.pipelines(shop=[process("orders", into="sales")])
    assert project.cli("status").out.split("any more:\n")[1].splitlines()[:3] == [
        "  table dw.old     clickhouse_dev  1 row  was loaded by old/old",
        "  table dw.orders  clickhouse_dev  1 row  was loaded by shop/orders",
        "",
    ]
    assert "reads dw.orders, which no pipeline loads any more" in project.site()["dw.mart"][2]
    project.sql("DROP TABLE dw.old")
    [left] = project.cli("status --format json").json["unowned_tables"]
    assert left["table"]["name"] == "orders"
    assert project.cli("status mart --format json").json["unowned_tables"] == []

    # A monitor must not call a table healthy if what is upstream cannot be seen.
    project.pipelines(shop=[process("orders", onto="other")])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DPONE_CONN_OTHER", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert project.unhealthy("mart") == {"mart": "unknown dw.orders"}
        assert project.cli("status mart --fail-on stale").status == 1
        assert project.cli("status").status == 3


def test_each_prefix_has_its_own_health(project):
    folder = "{clickhouse_dev: {type: clickhouse, embedded: .dpone/data}}"
    text = f"{{schema: dpone.environment.v1, database_prefix: pr1_, connections: {folder}}}"
    project.write({"environments/pr.yaml": text})
    project.pipelines(shop=[process("orders", gates=[NOT_NULL])], mart=[process("mart", "orders")])
    project.run(orders=GOOD)
    project.run("--env pr", status=1, orders=BAD)
    assert project.unhealthy() == {}
    assert project.unhealthy("mart --env pr") == {"mart": "stale pr1_dw.orders"}
    assert project.cli("status --env pr --format json").json["unowned_tables"] == []
    for words in ("--env pr", "mart --env pr"):
        assert project.site(words)["pr1_dw.mart"][:2] == ("stale", "pr1_dw.orders@clickhouse_dev")


def test_a_failure_before_the_target_is_reached_is_seen_too(project):
    orders = process("orders", "sales", via="undescribed")
    orders["source"]["options"]["hooks"] = {"pre_hook": [{"id": "warm", "sql": "SELECT 1"}]}
    project.pipelines(shop=[orders])
    project.run(status=3)
    assert project.unhealthy() == {"orders": "failed dw.orders"}


def test_a_rename_clears_no_failure(project):
    mart = [process("mart", "orders")]
    project.pipelines(shop=[process("orders", gates=[NOT_NULL])], mart=mart)
    project.run(orders=GOOD)
    project.run(status=1, orders=BAD)
    shutil.rmtree(project.root / "pipelines/shop")
    project.pipelines(store=[process("orders", gates=[NOT_NULL]) | {"name": "sales"}])
    assert project.unhealthy() == {"sales": "failed dw.orders", "mart": "stale dw.orders"}

    project.sql("RENAME TABLE dw.orders TO dw.sales")
    renamed = process("orders", into="sales", gates=[NOT_NULL])
    project.pipelines(store=[renamed], mart=[process("mart", "sales")])
    assert project.unhealthy() == {"orders": "failed dw.sales", "mart": "stale dw.sales"}
    project.run(orders=MORE)
    assert project.unhealthy() == {}

    # The mart is left with a name that nothing loads, whether or not there is such a table.
    project.pipelines(mart=mart)
    assert project.unhealthy() == {"mart": "warning dw.mart"}
    project.sql("CREATE VIEW dw.orders AS SELECT * FROM dw.sales")
    assert project.unhealthy() == {}
