"""What Airflow makes of a deployed folder, with no connection, secret or driver at hand."""

import gc
import json
import subprocess
import sys
from importlib.util import find_spec
from textwrap import dedent

import airflow
import pendulum
import pytest
from airflow.providers.common.compat.sdk import (
    AirflowException,
    AirflowFailException,
    AirflowTaskTimeout,
)
from airflow.providers_manager import ProvidersManager
from airflow.serialization import serialized_objects
from samples import deploy, pack, step

from dpone.contracts.dag_spec import Task
from dpone_airflow_pack import dpone_task_group, load_dpone_dags

if airflow.__version__.startswith("2."):
    from airflow.models.dagbag import DagBag

    serializer = serialized_objects.SerializedDAG
else:
    from airflow.dag_processing.dagbag import DagBag

    serializer = serialized_objects.DagSerialization


def parse(folder, **files):
    files = {
        "dpone_dags": "dpone.load_dpone_dags()",
        "dpone_errors": "dpone.raise_dpone_errors()",
    } | files
    for name, text in files.items():
        (folder / f"{name}.py").write_text(f"import dpone_airflow_pack as dpone\n{dedent(text)}")
    bag = DagBag(str(folder), safe_mode=False)
    return bag.dags, {path.rpartition("/")[2]: text for path, text in bag.import_errors.items()}


def graph(dag):
    return {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}


def outlets(dag):
    return {task.task_id: [asset.uri for asset in task.outlets] for task in dag.tasks}


def test_the_environment_holds_the_provider_and_no_engine():
    assert "dpone-airflow-provider" in ProvidersManager().providers
    absent = "dpone.manifest dpone.gitops dpone.runtime dpone.cli chdb clickhouse_connect"
    absent += " clickhouse_driver psycopg psycopg2 pyodbc mssql_python pyarrow"
    assert [name for name in absent.split() if find_spec(name)] == []


def test_each_process_is_a_task_and_the_pipeline_has_one_asset(tmp_path):
    shop = pack("shop", "orders", "items", step("mart", depends_on=["orders"]), owner="sales")
    deploy(tmp_path, shop, pack("one", "only"), pack("no_dag", "only"))
    dags, errors = parse(tmp_path)
    assert (sorted(dags), errors) == (["one", "shop"], {})
    assert graph(dags["shop"]) == {
        "dpone_release": [],
        "orders": ["dpone_release"],
        "items": ["dpone_release"],
        "mart": ["orders"],
        "dpone_loaded": ["items", "mart"],
    }
    assert outlets(dags["shop"])["dpone_loaded"] == ["x-dpone://pipeline/shop"]
    assert outlets(dags["one"]) == {
        "dpone_release": [],
        "only": ["x-dpone://table/warehouse/raw/only", "x-dpone://pipeline/one"],
    }
    orders = dags["shop"].get_task("orders")
    assert (orders.owner, orders.pool, dags["shop"].catchup) == ("sales", "shop_pool", False)
    assert dags["shop"].params["full_refresh"] == []


def test_a_cron_run_covers_a_local_day(tmp_path):
    schedule = {"cron": "0 3 * * *", "timezone": "Europe/Berlin"}
    deploy(tmp_path, pack("daily", "a", schedule=schedule))
    stored = serializer.from_dict(serializer.to_dict(parse(tmp_path)[0]["daily"]))
    clocks_changed = pendulum.datetime(2026, 3, 29, 12)
    assert stored.timetable.infer_manual_data_interval(run_after=clocks_changed) == (
        pendulum.datetime(2026, 3, 28, 2),
        pendulum.datetime(2026, 3, 29, 1),
    )


def test_a_quarterly_run_covers_a_quarter(tmp_path):
    deploy(tmp_path, pack("books", "a", schedule={"cron": "@quarterly"}))
    stored = serializer.from_dict(serializer.to_dict(parse(tmp_path)[0]["books"]))
    interval = stored.timetable.infer_manual_data_interval(run_after=pendulum.datetime(2026, 5, 5))
    assert interval == (pendulum.datetime(2026, 1, 1), pendulum.datetime(2026, 4, 1))


@pytest.mark.parametrize("kind", ["_all", "_any"])
def test_a_pipeline_without_a_cron_waits_for_its_upstream(tmp_path, kind):
    deploy(tmp_path, pack("mart", "a", after=["shop", "crm"], after_any=kind == "_any"))
    timetable = json.dumps(serializer.to_dict(parse(tmp_path)[0]["mart"])["dag"]["timetable"])
    assert kind in timetable
    assert "x-dpone://pipeline/shop" in timetable
    assert "x-dpone://pipeline/crm" in timetable


def test_a_pipelines_own_settings_win_over_default_args(tmp_path):
    schedule = {"retries": 0, "pool": "nightly", "start_date": "2026-01-01", "cron": "@daily"}
    deploy(tmp_path, pack("own", "a", schedule=schedule, tags=["x"]), pack("plain", "a"))
    dags = load_dpone_dags(
        tmp_path, default_args={"retries": 4}, on_failure_callback=print, tags=["y"]
    )
    own, plain = dags["own"].get_task("a"), dags["plain"].get_task("a")
    assert (own.retries, own.pool, plain.retries) == (0, "nightly", 4)
    assert dags["own"].start_date == pendulum.datetime(2026, 1, 1)
    assert (sorted(dags["own"].tags), dags["own"].on_failure_callback) == (["x", "y"], print)


CYCLE = [Task(id="a", step="a", upstream=["b"]), Task(id="b", step="b", upstream=["a"])]


@pytest.mark.parametrize(
    ("broken", "damage", "said"),
    [
        (pack("bad", "a"), lambda path: path.write_text("{"), "DPONE_ARTIFACT_DIGEST_MISMATCH"),
        (pack("bad", "a"), lambda path: path.unlink(), "DPONE_ARTIFACT_UNREADABLE"),
        (pack("bad", "a", schedule={"cron": "99 99 * * *"}), str, "not a cron expression"),
        (pack("bad", "a", schedule={"cron": "0 0 31 feb *"}), str, "ever comes due"),
        (pack("bad", "a", "b", tasks=CYCLE), str, "DPONE_DAG_INVALID"),
        (
            pack("bad", "a") | {"dag": {"schema": "dpone.dag-spec.v2"}},
            str,
            "Upgrade dpone-airflow-provider",
        ),
    ],
)
def test_one_broken_spec_among_a_hundred_stops_no_other(tmp_path, broken, damage, said):
    release = deploy(tmp_path, broken, *(pack(f"p{number}", "a") for number in range(99)))
    damage(release / "dags" / "bad.json")
    dags, errors = parse(tmp_path)
    assert sorted(dags) == sorted(f"p{number}" for number in range(99))
    assert list(errors) == ["dpone_errors.py"]
    assert said in errors["dpone_errors.py"]


def test_a_mistaken_keyword_is_shown(tmp_path):
    deploy(tmp_path, pack("one", "a"))
    with pytest.raises(AirflowFailException, match="on_faliure_callback"):
        load_dpone_dags(tmp_path, on_faliure_callback=print)


def test_the_garbage_collector_runs_again_after_a_parse_that_times_out(tmp_path, monkeypatch):
    def time_out(*_):
        raise AirflowTaskTimeout(gc.isenabled())

    deploy(tmp_path, pack("one", "a"))
    load_dpone_dags(tmp_path)
    monkeypatch.setattr("dpone_airflow_pack.dags.add_tasks", time_out)
    assert gc.isenabled()
    with pytest.raises(AirflowTaskTimeout, match="False"):
        load_dpone_dags(tmp_path)
    assert gc.isenabled()


def test_a_dags_version_outlives_releases_that_leave_it_alone(tmp_path):
    versions = []
    for other in ("a", "b"):
        deploy(tmp_path, pack("same", "x", "y"), pack("other", other))
        versions.append(serializer.to_dict(parse(tmp_path)[0]["same"]))
    assert versions[0] == versions[1]


def test_a_worker_reads_only_its_own_spec(tmp_path, monkeypatch):
    release = deploy(tmp_path, pack("one", "a"), pack("two", "a"))
    (release / "airflow-index.json").unlink()
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", "two")
    assert list(load_dpone_dags(tmp_path)) == ["two"]


def test_parsing_does_not_import_kubernetes(tmp_path):
    deploy(tmp_path, pack("one", "a"), launcher={"type": "kubernetes", "image": "runtime"})
    code = "import sys, dpone_airflow_pack as d; d.load_dpone_dags(sys.argv[1]); print(sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True)
    assert "dpone_airflow_pack.dags" in modules
    assert "cncf.kubernetes.operators" not in modules


def test_task_groups_join_the_surrounding_dag(tmp_path):
    tasks = [
        Task(id="a.prepare", step="a", hook="prepare", group="a"),
        Task(id="a.load", step="a", group="a", upstream=["a.prepare"]),
    ]
    deploy(tmp_path, pack("no_dag", "a", tasks=tasks))
    (tmp_path / "airflow-pack.json").write_text(json.dumps(pack("mart", "a", "b")))
    (tmp_path / "team").mkdir()
    own = """
        from airflow.providers.common.compat.sdk import DAG, dag, task

        @task
        def before(): ...

        @task
        def after(): ...

        @dag()
        def decorated():
            before() >> dpone.dpone_task_group("no_dag") >> after()

        decorated()
        with DAG("block"):
            dpone.dpone_task_group("no_dag") >> dpone.dpone_task_group(
                "no_dag", group_id="again", default_args={"retries": 7}
            )
        given = DAG("given")
        dpone.build_dpone_gitops_task_group_from_pack("../airflow-pack.json", dag=given)
    """
    dags, errors = parse(tmp_path, **{"team/own": own})
    assert errors == {}
    assert graph(dags["decorated"]) == {
        "before": [],
        "no_dag.dpone_release": ["before"],
        "no_dag.a.prepare": ["no_dag.dpone_release"],
        "no_dag.a.load": ["no_dag.a.prepare"],
        "after": ["no_dag.a.load"],
    }
    assert graph(dags["block"])["again.dpone_release"] == ["no_dag.a.load"]
    assert dags["block"].get_task("again.a.load").retries == 7
    assert graph(dags["given"]) == {
        "mart.a": [],
        "mart.b": [],
        "mart.dpone_loaded": ["mart.a", "mart.b"],
    }


def test_a_trigger_rule_starts_a_pipeline_and_hides_no_failure_in_it(tmp_path):
    deploy(tmp_path, pack("shop", "a", "b"))
    dag = load_dpone_dags(tmp_path, default_args={"trigger_rule": "all_done"})["shop"]
    assert {task.task_id: task.trigger_rule for task in dag.tasks} == {
        "dpone_release": "all_done",
        **dict.fromkeys(("a", "b", "dpone_loaded"), "all_success"),
    }


def test_an_unknown_pipeline_or_folder_is_named(tmp_path):
    with pytest.raises((AirflowException, AirflowFailException), match="dpone airflow deploy"):
        dpone_task_group("orders", dags_dir=tmp_path)
    deploy(tmp_path, pack("orders", "a"))
    with pytest.raises(AirflowFailException, match="Did you mean 'orders'"):
        dpone_task_group("ordres", dags_dir=tmp_path)
