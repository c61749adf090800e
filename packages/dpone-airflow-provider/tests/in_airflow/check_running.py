"""What a task sends to the runtime and makes of its answer, under both launchers."""

import json
import random
import signal
import threading
import time

import pendulum
import pytest
from airflow.providers.common.compat.sdk import (
    DAG,
    AirflowException,
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTimeout,
)
from airflow.providers.openlineage.utils.utils import TaskInfoComplete
from openlineage.client.serde import Serde
from samples import (
    CONNECTIONS,
    PASSWORD,
    SHOP,
    deploy,
    execute,
    fake_runtime,
    last_call,
    pack,
    step,
)

from dpone.contracts.dag_spec import Task
from dpone_airflow_pack import (
    build_dpone_gitops_task_group_from_pack,
    dpone_task_group,
    load_dpone_dags,
)
from dpone_airflow_pack.transcript import Transcript
from testbed.kubernetes import kubernetes_cluster

POD = {"type": "kubernetes", "image": "runtime:1", "namespace": "etl"}
DAY = (pendulum.datetime(2026, 1, 1), pendulum.datetime(2026, 1, 2))
DROPPING = ["--full-refresh", "--drop-archived"]
INTERVAL = [
    "--interval-start=2026-01-01T00:00:00+00:00",
    "--interval-end=2026-01-02T00:00:00+00:00",
]


@pytest.fixture(autouse=True)
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SHOP-DB", json.dumps(SHOP))
    with kubernetes_cluster(tmp_path, {"dpone-runtime": fake_runtime(tmp_path)}) as cluster:
        monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", cluster.airflow_connection)
        yield cluster


@pytest.fixture(params=[None, POD], ids=["subprocess", "kubernetes"])
def launcher(request):
    return request.param


def deployed(folder, *steps, launcher=None, **spec):
    deploy(folder, pack("shop", *steps, **spec), launcher=launcher)
    return load_dpone_dags(folder)["shop"].task_dict


def test_a_password_reaches_only_the_runtimes_environment(tmp_path, launcher, cluster, monkeypatch):
    logged, read = [], Transcript.read
    monkeypatch.setattr(Transcript, "read", lambda *line: logged.append(read(*line)) or logged[-1])
    summary = execute(deployed(tmp_path, "orders", launcher=launcher)["orders"])
    call = last_call(tmp_path)
    assert summary == {"status": "loaded", "rows_read": 3, "release": summary["release"]}
    assert json.loads(call["environment"]["AIRFLOW_CONN_SHOP_DB"])["password"] == PASSWORD
    assert [name for name in call["environment"] if name.startswith("AIRFLOW__")] == []
    assert list(call["bindings"]["connections"]) == ["shop", "warehouse"]
    assert "--run-id=-run $(HOME)" in call["arguments"]
    assert logged == ['careless *** *** "***"', "The runtime has finished."]
    pods = [each for each in cluster.created if each["kind"] == "Pod"]
    assert "p@ss" not in json.dumps([call["arguments"], call["bindings"], pods])
    assert (cluster.pods, cluster.secrets) == ({}, {})


@pytest.mark.parametrize(
    ("process", "kind", "said"),
    [
        (
            "gate_fails",
            AirflowFailException,
            r"No good, \*\*\*\. \[DPONE_GATE_FAILED\]\n  fix: Mend",
        ),
        ("skips", AirflowSkipException, "chose to skip"),
        ("server_down", AirflowException, "DPONE_UNREACHABLE"),
        ("says_nothing", AirflowException, "DPONE_RUNTIME_STOPPED"),
        ("is_killed", AirflowException, "DPONE_RUNTIME_STOPPED"),
    ],
)
def test_only_what_a_retry_may_fix_is_retried(tmp_path, launcher, cluster, process, kind, said):
    with pytest.raises(kind, match=said) as raised:
        execute(deployed(tmp_path, process, launcher=launcher)[process])
    assert raised.type is kind
    assert (cluster.pods, cluster.secrets) == ({}, {})


@pytest.mark.parametrize("fault", ["cut", "refused"])
def test_a_pod_whose_log_breaks_is_judged_by_its_own_result(tmp_path, cluster, fault):
    cluster.log_fault = fault
    tasks = deployed(tmp_path, "orders", "gate_fails", "is_killed", launcher=POD)
    assert execute(tasks["orders"])["rows_read"] == 3
    with pytest.raises(AirflowFailException, match="DPONE_GATE_FAILED"):
        execute(tasks["gate_fails"])
    with pytest.raises(AirflowException, match="DPONE_RUNTIME_STOPPED"):
        execute(tasks["is_killed"])
    assert (cluster.pods, cluster.secrets) == ({}, {})


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("how", ["kill", "timeout"])
def test_stopping_a_task_stops_the_runtime(tmp_path, launcher, cluster, how):
    task = deployed(tmp_path, "hangs", launcher=launcher)["hangs"]

    def stop(*_):
        if how == "timeout":
            raise AirflowTaskTimeout
        task.on_kill()

    def signal_once_started():
        wait_for(lambda: (tmp_path / "call.hanging").exists() and not cluster.secrets)
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, stop)
    threading.Thread(target=signal_once_started).start()
    with pytest.raises(AirflowTaskTimeout if how == "timeout" else AirflowException):
        execute(task)
    wait_for(lambda: (tmp_path / "call").exists() and (tmp_path / "call").stat().st_size)
    assert last_call(tmp_path)["interrupted"]
    assert (cluster.pods, cluster.secrets) == ({}, {})


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ({"run_type": "scheduled", "interval": DAY}, INTERVAL),
        ({"run_type": "manual", "interval": DAY}, INTERVAL),
        ({"run_type": "manual"}, []),
        ({"run_type": "manual", "interval": (DAY[0], DAY[0])}, []),
        ({"run_type": "dataset_triggered", "interval": DAY}, []),
        ({"conf": {"full_refresh": ["a"]}}, ["--full-refresh"]),
        ({"conf": {"full_refresh": ["b"]}}, []),
        ({"conf": {"full_refresh": None}}, []),
        ({"conf": {"full_refresh": ["a"], "drop_archived": True}}, DROPPING),
        ({"conf": {"full_refresh": ["b"], "drop_archived": True}}, []),
        ({"conf": {"full_refresh": [], "drop_archived": False}}, []),
    ],
)
def test_what_a_run_asks_for(tmp_path, run, expected):
    execute(deployed(tmp_path, "a", "b")["a"], **run)
    assert last_call(tmp_path)["arguments"][4:] == expected


@pytest.mark.parametrize("asked", [["typo"], "a", True])
def test_a_mistaken_full_refresh_runs_nothing(tmp_path, asked):
    with pytest.raises(AirflowFailException, match="some of: a, b"):
        execute(deployed(tmp_path, "a", "b")["a"], conf={"full_refresh": asked})
    assert not (tmp_path / "call").exists()


@pytest.mark.parametrize("conf", [{}, {"full_refresh": ["a"], "drop_archived": "false"}])
def test_a_mistaken_drop_archived_runs_nothing(tmp_path, conf):
    with pytest.raises(AirflowFailException, match="true or false"):
        execute(deployed(tmp_path, "a")["a"], conf={"drop_archived": True} | conf)
    assert not (tmp_path / "call").exists()


def test_a_verify_dag_compares_whole_tables_and_updates_no_asset(tmp_path, launcher):
    tasks = [Task(id=name, step=name) for name in ("a", "b")]
    verifies = {"allow_extra": True}
    tasks = deployed(tmp_path, "a", "b", tasks=tasks, verifies=verifies, launcher=launcher)
    execute(tasks["a"], interval=DAY, conf={"full_refresh": ["a"]})
    assert last_call(tmp_path)["arguments"][4:] == ["--verify", "--allow-extra"]
    assert {name: task.outlets for name, task in tasks.items()} == {
        name: [] for name in ("dpone_release", "a", "b")
    }
    assert tasks["a"].get_openlineage_facets_on_complete(None).outputs == []


@pytest.mark.parametrize(
    ("asked", "refreshed"), [(["shop.a"], True), (["a"], False), (True, False)]
)
def test_a_group_answers_only_to_its_own_names(tmp_path, asked, refreshed):
    deploy(tmp_path, pack("shop", "a"))
    with DAG("own") as dag:
        dpone_task_group("shop", dags_dir=tmp_path)
    execute(dag.get_task("shop.a"), conf={"full_refresh": asked})
    assert ("--full-refresh" in last_call(tmp_path)["arguments"]) == refreshed


def test_runs_that_overlap_take_turns_at_each_process(tmp_path):
    assert deployed(tmp_path, "a")["a"].max_active_tis_per_dag == 1


def test_the_load_skips_the_hook_that_is_a_task(tmp_path):
    connection = {"name": "shop", "type": "postgres"}
    hook = {"id": "h", "connection": connection, "statements": ["CALL p()"]}
    tasks = [Task(id="a__h", step="a", hook="h"), Task(id="a", step="a", upstream=["a__h"])]
    tasks = deployed(tmp_path, step("a", pre_hooks=[hook]), tasks=tasks)
    for task, expected in (("a__h", "--hook=h"), ("a", "--skip-hook=h")):
        execute(tasks[task])
        assert last_call(tmp_path)["arguments"][4:] == [expected]


def test_a_run_keeps_the_release_that_it_began_with(tmp_path):
    xcom = {"dpone_release": execute(deployed(tmp_path, "a", "b")["dpone_release"])}
    tasks = deployed(tmp_path, "a", "b", "new")
    execute(tasks["b"], xcom)
    assert [each["name"] for each in last_call(tmp_path)["pack"]["plan"]["steps"]] == ["a", "b"]
    with pytest.raises(AirflowFailException, match="Clear dpone_release"):
        execute(tasks["new"], xcom)
    execute(tasks["new"], {"dpone_release": execute(tasks["dpone_release"])})


def test_a_lone_task_is_retried_with_the_release_that_its_run_began_with(tmp_path):
    tasks = deployed(tmp_path, "a")
    xcom = {"dpone_release": execute(tasks["dpone_release"])}
    first = execute(tasks["a"], xcom)["release"]
    task = deployed(tmp_path, "a", owner="another")["a"]
    assert execute(task, xcom)["release"] == first != execute(task)["release"]


def test_groups_of_one_run_agree_on_the_release_until_they_are_cleared(tmp_path):
    deploy(tmp_path, pack("one", "a"), pack("two", "a"))
    with DAG("own") as dag:
        dpone_task_group("one", dags_dir=tmp_path) >> dpone_task_group("two", dags_dir=tmp_path)
    first = execute(dag.get_task("one.dpone_release"))
    deploy(tmp_path, pack("one", "a"), pack("two", "a", "b"))
    assert execute(dag.get_task("two.dpone_release"), {"one.dpone_release": first}) == first
    assert execute(dag.get_task("two.dpone_release")) != first
    cleared = execute(dag.get_task("one.dpone_release"), {"two.dpone_release": first}, tries=2)
    assert cleared != first


def test_an_edited_pack_is_not_run(tmp_path):
    task = deployed(tmp_path, "a")["a"]
    (path,) = tmp_path.glob("dpone_store/releases/*/packs/shop.json")
    path.write_text(path.read_text().replace('"raw"', '"prod"'))
    with pytest.raises(AirflowFailException, match="DPONE_ARTIFACT_DIGEST_MISMATCH"):
        execute(task)
    with pytest.raises(AirflowFailException, match="DPONE_ARTIFACT_DIGEST_MISMATCH"):
        build_dpone_gitops_task_group_from_pack(path, dag=DAG("own"))
    assert not (tmp_path / "call").exists()


def test_a_lone_pack_needs_bindings_for_its_connection_names(tmp_path):
    (tmp_path / "airflow-pack.json").write_text(json.dumps(pack("shop", "a")))
    dag = DAG("own")
    build_dpone_gitops_task_group_from_pack(tmp_path / "airflow-pack.json", dag=dag)
    with pytest.raises(AirflowFailException, match="--env NAME"):
        execute(dag.get_task("shop.a"))
    launcher = {"type": "subprocess", "command": fake_runtime(tmp_path)}
    bindings = {"file_root": "./in", "connections": CONNECTIONS, "launcher": launcher}
    (tmp_path / "bindings.json").write_text(json.dumps(bindings))
    assert execute(dag.get_task("shop.a"))["status"] == "loaded"
    assert last_call(tmp_path)["bindings"]["file_root"] == str(tmp_path / "in")


def test_a_missing_runtime_or_connection_is_named(tmp_path, monkeypatch):
    task = deployed(tmp_path, "a", launcher={"type": "subprocess"})["a"]
    monkeypatch.setenv("DPONE_RUNTIME", str(tmp_path / "absent"))
    with pytest.raises(AirflowFailException, match="absent: No such file"):
        execute(task)
    monkeypatch.delenv("AIRFLOW_CONN_SHOP-DB")
    with pytest.raises(AirflowException, match="Airflow has no connection 'shop-db'"):
        execute(task)


def test_a_workers_url_wins_over_a_name_but_not_over_an_airflow_id(tmp_path, monkeypatch):
    monkeypatch.setenv("DPONE_CONN_SHOP", "postgresql://other.invalid/shop")
    monkeypatch.setenv("DPONE_CONN_SHOP_DB", "postgresql://other.invalid/shop")
    by_id = step("b").model_dump()["source"]
    by_id["connection"] = {"name": "shop-db", "type": "postgres", "airflow": True}
    tasks = deployed(tmp_path, "a", step("b", source=by_id))
    execute(tasks["a"])
    assert "AIRFLOW_CONN_SHOP_DB" not in last_call(tmp_path)["environment"]
    execute(tasks["b"])
    assert "DPONE_CONN_SHOP_DB" not in last_call(tmp_path)["environment"]
    assert "AIRFLOW_CONN_SHOP_DB" in last_call(tmp_path)["environment"]


def test_openlineage_datasets(tmp_path):
    task = deployed(tmp_path, "orders")["orders"]
    execute(task)
    lineage = task.get_openlineage_facets_on_complete(None)
    assert [(each.namespace, each.name) for each in (*lineage.inputs, *lineage.outputs)] == [
        ("postgres://db.invalid:6432", "shop.public.orders"),
        ("clickhouse://ch.invalid:9000", "raw.orders"),
    ]


def test_openlineage_names_a_mysql_table_by_its_database(tmp_path, monkeypatch):
    table, ref = {"schema_name": "crm", "name": "people"}, {"name": "shop", "type": "mysql"}
    orders = step("orders", source={"kind": "table", "connection": ref, "table": table})
    monkeypatch.setenv("DPONE_CONN_SHOP", "mariadb://etl:pw@my.invalid/other")
    task = deployed(tmp_path, orders)["orders"]
    execute(task)
    (dataset,) = task.get_openlineage_facets_on_complete(None).inputs
    assert (dataset.namespace, dataset.name) == ("mysql://my.invalid:3306", "crm.people")


def test_assets_and_datasets_follow_a_prefix(tmp_path):
    prefix = {"text": "pr_", "tables": {"WAREHOUSE": {"raw": ["orders"]}}}
    deploy(tmp_path, pack("shop", "orders"), pack("mart", "sums", after=["shop"]), prefix=prefix)
    dags = load_dpone_dags(tmp_path)
    execute(task := dags["shop"].get_task("orders"))
    uris = ["x-dpone://table/warehouse/raw/orders/pr_", "x-dpone://pipeline/shop/pr_"]
    assert [asset.uri for asset in task.outlets] == uris
    timetable = dags["mart"].timetable
    condition = getattr(timetable, "asset_condition", None) or timetable.dataset_condition
    assert [asset.uri for asset in condition.objects] == uris[1:]
    assert task.get_openlineage_facets_on_complete(None).outputs[0].name == "pr_raw.orders"


def test_openlineage_names_the_files_of_a_bucket(tmp_path):
    source = {"kind": "file", "path": "in/*.csv", "bucket": {"name": "lake", "type": "file"}}
    orders = step("orders", source=source)
    tasks = [Task(id="orders", step="orders", connections=("lake", "warehouse"))]
    task = deployed(tmp_path, orders, tasks=tasks)["orders"]
    execute(task)
    (dataset,) = task.get_openlineage_facets_on_complete(None).inputs
    assert (dataset.namespace, dataset.name) == ("s3://acme", "prod/in/*.csv")


def test_openlineage_gets_no_part_of_a_password(tmp_path, monkeypatch):
    task = deployed(tmp_path, "orders")["orders"]
    execute(task)
    assert "p@ss" not in Serde.to_json({"task": TaskInfoComplete(task)})
    monkeypatch.setenv("DPONE_CONN_SHOP", "postgresql://etl:1234#5@other.invalid/shop")
    execute(task)
    (dataset,) = task.get_openlineage_facets_on_complete(None).inputs
    assert dataset.namespace == "postgres://other.invalid:5432"


def test_the_pod_spec(tmp_path, cluster):
    template = tmp_path / "pod.yaml"
    template.write_text("spec: {nodeSelector: {disk: ssd}, containers: [{name: base}]}")
    cluster.add_secret("warehouse", password="existing")
    launcher = POD | {
        "service_account": "loader",
        "image_pull_secrets": ["registry"],
        "resources": {"limits": {"cpu": 2, "memory": "1Gi"}},
        "secret_env": {"CH_PASSWORD": {"secret": "warehouse", "key": "password"}},
        "secret_mounts": {"/run/secrets/warehouse": "warehouse"},
        "pod_template_file": str(template),
    }
    execute(deployed(tmp_path, "a", launcher=launcher)["a"])
    pod, secret = cluster.created
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    assert (pod["metadata"]["namespace"], container["image"]) == ("etl", "runtime:1")
    assert (spec["serviceAccountName"], spec["nodeSelector"]) == ("loader", {"disk": "ssd"})
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert container["resources"] == {"limits": {"cpu": "2", "memory": "1Gi"}}
    assert "--run-id=-run $$(HOME)" in container["args"]
    assert secret["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
    assert last_call(tmp_path)["environment"]["CH_PASSWORD"] == "existing"
    assert [path.read_text() for path in tmp_path.glob("*/run/secrets/*/password")] == ["existing"]
    assert list(cluster.secrets) == ["warehouse"]


def test_a_refused_secret_leaves_no_pod(tmp_path, cluster):
    cluster.refuse_secrets = True
    with pytest.raises(AirflowException, match=r"403 Forbidden\. \[DPONE_POD_SECRET_REFUSED"):
        execute(deployed(tmp_path, "a", launcher=POD)["a"])
    assert ([each["kind"] for each in cluster.created], cluster.pods) == (["Pod"], {})


def test_a_task_killed_while_its_pod_is_created_loads_nothing(tmp_path, cluster):
    task, answer = deployed(tmp_path, "a", launcher=POD)["a"], cluster.answer

    def kill_first(method, kind, *rest):
        if (method, kind) == ("POST", "pods"):
            task.on_kill()
        return answer(method, kind, *rest)

    cluster.answer = kill_first
    with pytest.raises(AirflowException, match="DPONE_RUNTIME_STOPPED"):
        execute(task)
    assert (cluster.processes, cluster.pods, cluster.secrets) == ({}, {}, {})


def test_a_pack_too_large_for_a_secret_starts_nothing(tmp_path, cluster):
    sql = f"SELECT '{random.Random(0).randbytes(1 << 20).hex()}'"
    source = {"kind": "query", "connection": {"name": "shop", "type": "postgres"}, "sql": sql}
    with pytest.raises(AirflowFailException, match="DPONE_PACK_TOO_LARGE"):
        execute(deployed(tmp_path, step("a", source=source), launcher=POD)["a"])
    assert cluster.created == []
