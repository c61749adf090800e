"""Follows docs/rollups.md, and tries each command on its view."""

import re
import shlex
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[3] / "docs/rollups.md").read_text()
*FILES, SCRIPT, VIEW = re.findall(r"^```\w*\n(.*?)^```", PAGE, re.M | re.S)
TEST = """
    kind: dpone.test.v1
    pipeline: large_sales
    input: {tables: {shop.sales: ../sales.csv}}
    expect: {rows: 2}
"""
SOURCE = "type: clickhouse\n      connection_ref: clickhouse_dev"


@pytest.fixture
def save(cli, write):
    """A block opens with its file's path, in a comment."""
    cli("init project")
    return lambda *blocks: write({block.split()[1]: block for block in blocks})


@pytest.mark.slow
def test_the_page_does_what_it_says(cli, write, save):
    def dpone(*words):
        result = cli(*words)
        assert result.status == 0, result
        return result

    save(*FILES, VIEW)
    for program, *words in map(shlex.split, SCRIPT.splitlines()):
        if program == "printf":
            write({words[-1]: words[0].replace("\\n", "\n")})
        else:
            shown = dpone(*words).out
    assert re.findall(r"(2025\S+)\s+(\d+)", shown) == [("2025-01-05", "35"), ("2025-03-01", "7")]

    assert "create or replace the view" in dpone("plan large_sales").out
    dpone("check --live")
    assert "loaded" in dpone("run large_sales").out
    ids = dpone("query --format=json", "SELECT id FROM staging.large_sales ORDER BY id")
    assert ids.json["rows"] == [["1"], ["2"]]
    assert "loaded" in dpone("status large_sales").out
    dpone("verify large_sales")
    write({"tests/large.test.yaml": TEST})
    dpone("test")


def test_a_live_check_waits_for_the_rollup_that_a_hook_will_create(cli, write, save):
    save(*FILES, VIEW.replace("id, amount FROM shop.sales WHERE amount >= 10", "* FROM shop.daily"))
    write({"sales.csv": "id,sold_on,amount\n1,2025-01-05,10\n"})
    found = cli("check --live --format json")
    assert (found.status, found.codes) == (0, [])
    assert "reads shop.daily, which is not loaded yet" in found.json["warnings"][0]["message"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("{mode: view}", "{mode: view, unique_key: id}", "stores no rows"),
        ("{mode: view}", "{mode: view}\n      options: {order_by: id}", "stores no rows"),
        ("        query", "        incremental_column: id\n        query", "stores no rows"),
        ("shop.sales", "staging.large_sales", "cannot read itself"),
        ("amount >= 10", "at >= {interval_start:DateTime}", "the run's interval"),
        (SOURCE, SOURCE.replace("clickhouse_dev", "other"), "need one connection"),
        (SOURCE, SOURCE.replace("clickhouse", "postgres"), "needs ClickHouse SQL"),
    ],
)
def test_check_refuses_what_a_view_cannot_do(cli, save, old, new, words):
    save(VIEW.replace(old, new, 1))
    [error] = cli("check --format=json").json["errors"]
    assert words in error["message"]
