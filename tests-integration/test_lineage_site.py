"""The site, as Chromium shows it."""

import json
import random
from contextlib import chdir
from itertools import combinations

import pytest

from dpone.cli.main import invoke
from testbed.browser import browser

pytestmark = pytest.mark.slow

MARKUP = """</script></pre></title><img src=x onerror=alert(1)>"'&amp;"""
SHOWN = "document.body.innerText"
LINEAGE = "[...document.querySelectorAll('.lineage a')].filter(each => each.checkVisibility())"
NAME = "link => link.firstChild.textContent"
FOCUSED = "document.activeElement.firstChild.textContent"
KEYS = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowLeft": 37, "ArrowRight": 39, "ArrowDown": 40}


@pytest.fixture(scope="module")
def chromium():
    with browser() as tab:
        yield tab


@pytest.fixture
def site(chromium):
    """Builds a project's site and opens it. The page must fetch nothing and report no fault."""

    def build(root, *options, link=""):
        with chdir(root):
            assert invoke(["docs", *options]) == 0
        chromium.open("about:blank")
        chromium.open((root / ".dpone/docs/index.html").as_uri() + link)
        return chromium

    yield build
    requests = chromium.reported("Network.requestWillBeSent")
    assert [each["request"]["url"].rpartition("/")[2] for each in requests] == ["index.html"]
    assert chromium.reported("Log.entryAdded") == []
    assert chromium.reported("Runtime.exceptionThrown") == []


def settle(tab):
    """A page is drawn in a task that follows the change of address."""
    twice = "new Promise(done => setTimeout(() => requestAnimationFrame(() => setTimeout(done))))"
    tab.call("Runtime.evaluate", expression=twice, awaitPromise=True)


def press(tab, *keys):
    for key in keys:
        text = {"text": "\r"} if key == "Enter" else {}
        code = KEYS.get(key, 0)
        tab.call(
            "Input.dispatchKeyEvent", type="keyDown", key=key, windowsVirtualKeyCode=code, **text
        )
        settle(tab)


def search(tab, words):
    press(tab, "/")
    tab.value("document.querySelector('input').select()")
    tab.call("Input.insertText", text=words)
    return tab.value("document.getElementById('results').innerText").splitlines()


def find(tab, words):
    search(tab, words)
    press(tab, "Enter")


def heading(tab):
    return tab.value(
        "[...document.querySelectorAll('h1')].find(h => h.checkVisibility()).innerText"
    )


def process(name, source, schema="raw", **more):
    sink = {"type": "clickhouse", "connection_ref": "dw", "strategy": {"mode": "full_refresh"}}
    sink["table"] = {"schema": schema, "name": more.pop("table", name)}
    return {"name": name, "source": source, "sink": sink, **more}


def query(sql):
    return {"type": "clickhouse", "connection_ref": "dw", "options": {"query": {"sql": sql}}}


def write(root, name, processes, **metadata):
    (root / "pipelines" / name).mkdir(parents=True, exist_ok=True)
    (root / "dpone.yaml").write_text("schema: dpone.project.v1\n")
    flow = {"kind": "dpone.flow.v1", "metadata": {"id": name, **metadata}, "processes": processes}
    (root / "pipelines" / name / "pipeline.yaml").write_text(json.dumps(flow))


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """153 pipelines. A gate of shop.orders fails, and the CRM's connection is not described."""
    root, chance, reads = tmp_path_factory.mktemp("warehouse"), random.Random(1), {}
    gates = {"gates": [{"type": "min_rows", "threshold": 3}]}
    orders = process("orders", {"type": "file", "path": "data/orders_*.csv"}, "shop", quality=gates)
    write(root, "shop", [orders], owner="ann")
    source, names = {"type": "postgres", "connection_ref": "crm"}, [f"t{n}" for n in range(8)]
    tables = {name: source | {"table": {"schema": "public", "name": name}} for name in names}
    write(root, "crm", [process(name, tables[name], "crm") for name in names])
    write(root, "rates", [process("rates", query("SELECT 1 AS currency_id"), "erp")])
    reads |= {f"crm.{name}": [f"public.{name}"] for name in names}
    raw, reads["shop.orders"] = [*reads, *["shop.orders"] * 4], ["data/orders_*.csv"]
    marts = {f"marts.mart_{n}": chance.sample(raw, 2) for n in range(120)}
    reports = {f"reports.report_{n}": [*chance.sample([*marts], 3), raw[n % 9]] for n in range(30)}
    for target, tables in (marts | reports).items():
        schema, name = target.split(".")
        sql = " UNION ALL ".join(f"SELECT id FROM {table}" for table in tables)
        write(root, name, [process(name, query(sql), schema)])
    (root / "data").mkdir()
    (root / "environments").mkdir()
    (root / "environments/dev.yaml").write_text(
        "{schema: dpone.environment.v1, connections: {dw: {type: clickhouse, embedded: dw}}}"
    )
    with chdir(root):
        (root / "data/orders_1.csv").write_text("id\n1\n2\n3\n")
        assert invoke(["run", "shop"]) == 0
        (root / "data/orders_1.csv").write_text("id\n1\n")
        assert invoke(["run"]) != 0
    return root, reads | marts | reports


def reached(table, edges):
    return {table}.union(*(reached(other, edges) for other in edges.get(table, ())))


def test_a_person_on_call_finds_the_cause_and_its_reach_by_keyboard(site, warehouse):
    root, reads = warehouse
    readers = {table: [t for t in reads if table in reads[t]] for table in reads}
    tab = site(root)
    assert heading(tab) == "9 failed, 150 stale"
    crm, shop = tab.value(
        "[...document.querySelectorAll('.incident')]"
        ".filter(card => card.getBoundingClientRect().bottom < innerHeight).map(c => c.innerText)"
    )
    assert "failed to load: connection missing" in crm
    assert "7 other tables with the same fault" in crm
    downstream = reached("shop.orders", readers)
    for text in (
        "shop.orders failed the gate min_rows (the load has 1 row",
        "shop (ann)",
        "dpone status shop",
    ):
        assert text in shop
    assert f"Affects {len(downstream) - 1} tables" in shop

    # The whole page is a few stops, however many links it has.
    stops = "[...document.querySelectorAll('a, summary, input')].filter(e => e.tabIndex == 0)"
    assert tab.value(f"{stops}.filter(each => each.checkVisibility()).length") == 4
    press(tab, "Tab", "Enter")
    assert heading(tab).startswith("crm.t")

    find(tab, "shop.orders")
    assert sorted(tab.value(f"{LINEAGE}.map({NAME})")) == sorted([*downstream, "data/orders_*.csv"])
    cut = "link => link.scrollWidth > link.clientWidth || link.getBoundingClientRect().right > 1400"
    assert tab.value(f"{LINEAGE}.filter({cut}).length") == 0
    bars = "[...document.querySelectorAll(':target figure')].map(chart =>"
    bars += " [...chart.querySelectorAll('i')].map(bar => bar.className + ' ' + bar.style.height))"
    _, written, seconds = tab.value(bars)
    assert (written, len(seconds)) == (["loaded 100%", "failed 0%"], 2)

    find(tab, "reports.report_8")
    boxes = dict(
        tab.value(f"{LINEAGE}.map(a => [({NAME})(a), a.getBoundingClientRect().toJSON()])")
    )
    assert boxes.keys() == reached("reports.report_8", reads)
    for one, other in combinations(boxes.values(), 2):
        assert abs(one["x"] - other["x"]) >= 110 or abs(one["y"] - other["y"]) >= one["height"]
    assert all(boxes[t]["right"] < boxes[name]["x"] for name in boxes for t in reads.get(name, ()))
    assert "built 20" in tab.value(SHOWN)
    tab.value("document.querySelector(':target [aria-current]').focus()")
    press(tab, "ArrowLeft")
    mart = tab.value(FOCUSED)
    lit = tab.value(f"{LINEAGE}.filter(a => getComputedStyle(a).opacity == 1).map({NAME})")
    assert set(lit) == reached(mart, reads) | {"reports.report_8"}
    press(tab, "Enter")
    assert heading(tab) == mart
    press(tab, "Escape")
    assert heading(tab) == "9 failed, 150 stale"

    assert search(tab, "PUBLIC.t3") == ["public.t3", "postgres · crm"]
    assert search(tab, "orders_2025-03-01.csv") == ["data/orders_*.csv", "file"]
    assert search(tab, "currency") == ["erp.rates", "column currency_id"]
    assert search(tab, "ordrs") == ["Nothing matches “ordrs”."]
    assert search(tab, "marts")[-1].startswith("90 more")


def test_a_saved_link_opens_the_same_table_or_says_that_it_is_gone(site, tmp_path):
    orders = process("orders", query("SELECT 1 AS id"), table="orders & más")
    write(tmp_path, "shop", [orders])
    tab = site(tmp_path, "--offline")
    tab.point(f"{LINEAGE}[0]", click=True)
    saved = tab.value("location.hash")

    namesake = process("copy", query("SELECT 2 AS id"), table="orders & más")
    namesake["sink"]["connection_ref"] = "another"
    write(tmp_path, "shop", [process("added", query("SELECT 3 AS id")), namesake, orders])
    for link in (saved, "#shop/orders"):
        assert "SELECT 1 AS id" in site(tmp_path, "--offline", link=link).value(SHOWN)
        assert heading(tab) == "raw.orders & más"
    assert "This link names nothing" in site(tmp_path, "--offline", link="#shop/2").value(SHOWN)


def test_users_text_stays_text(site, tmp_path):
    root = tmp_path / "<b>&project"
    literal = MARKUP.replace("'", "''")
    sql = f"SELECT '{literal}' AS a"
    name = "<img src=x onerror=alert(1)>\"'&"
    gates = {"gates": [{"type": "not_null", "column": name}]}
    steps = [
        process("one", {"type": "file", "path": f"{name}.csv"}, table=name, quality=gates),
        process("two", query(sql)),
    ]
    write(root, "odd", steps, description=MARKUP, owner=name)
    tab = site(root, "--offline")
    shown = ""
    for words in ("raw.<img", "raw.two", "odd"):
        find(tab, words)
        shown += tab.value(SHOWN)
    for text in (sql, f"raw.{name}", f"{name}.csv", f"not_null_{name}", MARKUP):
        assert text in shown
    assert tab.value("document.title") == "odd · <b>&project"
    search(tab, MARKUP)
    assert tab.value("document.querySelectorAll('img, b, [onerror], script').length") == 1
    assert [path.name for path in (root / ".dpone").rglob("*")] == ["docs", "index.html"]
