"""Deployments written from the contracts alone, since these environments have no compiler."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from dpone.contracts.bindings import Bindings
from dpone.contracts.dag_spec import DagSpec, Task, table_asset
from dpone.contracts.deployment import Current, Deployment, Store
from dpone.contracts.model import canonical_json, sha256
from dpone.contracts.pack import Pack, fingerprint
from dpone.contracts.plan import Plan, Step
from dpone.contracts.release import INDEX_FILE, Index, dag_file, pack_file

PASSWORD = 'p@ss/"wörd" $(HOME)'
SHOP = {
    "conn_type": "postgres",
    "host": "db.invalid",
    "port": 6432,
    "schema": "shop",
    "login": "etl",
    "password": PASSWORD,
}
CONNECTIONS = {
    "shop": {"type": "postgres", "airflow": "shop-db", "pool": "shop_pool"},
    "warehouse": {"type": "clickhouse", "host": "ch.invalid", "port": 9000},
    "lake": {"type": "s3", "bucket": "acme", "prefix": "/prod/"},
    "unused": {"type": "postgres", "airflow": "absent"},
}


def step(name, **fields):
    source = {
        "kind": "table",
        "connection": {"name": "shop", "type": "postgres"},
        "table": {"schema_name": "public", "name": name},
    }
    target = {
        "connection": {"name": "warehouse", "type": "clickhouse"},
        "table": {"schema_name": "raw", "name": name},
        "strategy": {"mode": "full_refresh"},
    }
    return Step(**{"name": name, "source": source, "target": target, **fields})


def pack(name, *steps, tasks=None, **spec):
    steps = [step(each) if isinstance(each, str) else each for each in steps]
    tasks = tasks or [
        Task(
            id=each.name,
            step=each.name,
            upstream=each.depends_on,
            connections=("shop", "warehouse"),
            outlet=table_asset(each.target),
        )
        for each in steps
    ]
    document = Pack(
        workload_id=name,
        fingerprint="",
        workload_dependencies=(),
        dag=DagSpec(dag_id=name, tasks=tasks, **spec),
        plan=Plan(pipeline=name, steps=steps),
    ).model_dump(mode="json")
    return document | {"fingerprint": fingerprint(document)}


def fake_runtime(folder):
    return [sys.executable, str(Path(__file__).with_name("fake_runtime.py")), str(folder / "call")]


def last_call(folder):
    return json.loads((folder / "call").read_text())


def deploy(folder, *packs, launcher=None, **more):
    """Returns the release's folder."""
    store, files, entries = Store(folder, "tests"), {}, {}
    for each in packs:
        name = each["workload_id"]
        files[dag_file(name)] = canonical_json(each["dag"])
        files[pack_file(name)] = canonical_json(each)
        entries[name] = {
            **dict.fromkeys(("source", "source_fingerprint", "semantic_fingerprint"), name),
            "authoring_mode": "flow",
            "airflow": not name.startswith("no_dag"),
            "dag_sha256": sha256(files[dag_file(name)]),
            "pack_sha256": sha256(files[pack_file(name)]),
        }
    files[INDEX_FILE] = canonical_json(Index(compiler_version="0", pipelines=entries))
    release = store.release_path(sha256(files[INDEX_FILE]))
    launcher = launcher or {"type": "subprocess", "command": fake_runtime(folder)}
    bindings = Bindings(file_root="/landing", connections=CONNECTIONS, launcher=launcher, **more)
    deployment = canonical_json(Deployment(release=release.name, bindings=bindings))
    paths = {release / name: data for name, data in files.items()}
    paths[store.deployment_path(sha256(deployment))] = deployment
    paths[store.current_path] = canonical_json(Current(deployment=sha256(deployment)))
    for path, data in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return release


def context(task, xcom=None, *, conf=None, run_type="manual", interval=(None, None), tries=1):
    """The little of a task's context that the provider and the pod operator read."""
    run = SimpleNamespace(
        run_id="-run $(HOME)",
        run_type=run_type,
        conf=conf,
        data_interval_start=interval[0],
        data_interval_end=interval[1],
    )
    instance = SimpleNamespace(
        dag_id=task.dag_id,
        task_id=task.task_id,
        map_index=-1,
        try_number=tries,
        xcom_pull=lambda task_ids: (xcom or {}).get(task_ids),
        xcom_push=lambda key, value: None,
    )
    return {"dag": task.dag, "dag_run": run, "run_id": run.run_id, "ti": instance}


def execute(task, xcom=None, **run):
    return task.execute(context(task, xcom, **run))
