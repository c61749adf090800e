"""From a plan to its pack, and to the pack's file under `.dpone/gitops/airflow`."""

import base64
import io
import json
import shlex
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dpone.contracts.bindings import Bindings
from dpone.contracts.dag_spec import DagSpec
from dpone.contracts.document import without_defaults
from dpone.contracts.errors import DponeError, Fix, Problem, failure
from dpone.contracts.model import canonical_json, sha256
from dpone.contracts.pack import BINDINGS_FILE, Pack, fingerprint
from dpone.contracts.plan import Plan, SourceFile
from dpone.gitops.dag_spec import build_dag_spec
from dpone.gitops.files import holds, write_file


def build_pack(root: Path, plan: Plan, dag: DagSpec) -> bytes:
    """The same bytes for the same sources, on any machine."""
    files = sorted(plan.files, key=lambda file: file.path)
    pack = Pack(
        workload_id=plan.pipeline,
        fingerprint="",
        workload_dependencies=tuple(files),
        dag=dag,
        plan=plan,
        bootstrap_archive=_archive(root, files),
    )
    document = without_defaults(pack)
    return canonical_json(document | {"fingerprint": fingerprint(document)})


def write_packs(
    root: Path, plans: Sequence[Plan], bindings: Bindings | None = None, *, check: bool = False
) -> list[str]:
    """Write each plan's pack, with any bindings beside it; with `check`, only compare."""
    files: dict[str, bytes] = {}
    by_id = {plan.pipeline: plan for plan in plans}
    for plan in plans:
        folder = f".dpone/gitops/airflow/{plan.pipeline}"
        # Indented, since these packs are committed and reviewed.
        pack = json.loads(build_pack(root, plan, build_dag_spec(plan)))
        files[f"{folder}/airflow-pack.json"] = f"{json.dumps(pack, indent=2)}\n".encode()
        if bindings:
            files[f"{folder}/{BINDINGS_FILE}"] = canonical_json(
                _portable(without_defaults(bindings), root)
            )
    if not check:
        for name, data in files.items():
            write_file(root / name, data)
    elif stale := [name for name, data in files.items() if not _fresh(root / name, data)]:
        raise DponeError(*(_stale(root, name, by_id, bindings) for name in stale))
    return list(files)


def _portable(value: Any, root: Path) -> Any:
    """Committed bindings serve every checkout, so their paths into the project start with `./`."""
    if isinstance(value, dict):
        return {key: _portable(each, root) for key, each in value.items()}
    if isinstance(value, str) and Path(value).is_relative_to(root):
        return f"./{Path(value).relative_to(root).as_posix()}"
    return value


def _fresh(path: Path, data: bytes) -> bool:
    # Git may check a pack out with Windows line ends.
    return holds(path, data) or holds(path, data.replace(b"\n", b"\r\n"))


def _stale(root: Path, name: str, plans: dict[str, Plan], bindings: Bindings | None) -> Problem:
    state = "is not what the sources compile to" if (root / name).exists() else "is missing"
    environment = f" --env {bindings.environment}" if bindings else ""
    plan = plans[Path(name).parent.name]
    source = plan.files[0].path  # Outside pipelines/, an ID may find nothing.
    ref = plan.pipeline if source.startswith("pipelines/") else shlex.quote(f"./{source}")
    command = f"dpone gitops airflow pack {ref}{environment}"
    return Problem(
        code="DPONE_PACK_STALE",
        stage="pack",
        message=f"{name} {state}.",
        fixes=(Fix(id="pack_again", safety="safe", description="Pack it.", command=command),),
    )


def _archive(root: Path, files: Sequence[SourceFile]) -> str:
    """Not compressed, because zlib's output differs between its builds."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in files:
            data = (root / file.path).read_bytes()
            if sha256(data) != file.sha256:
                raise failure(
                    "DPONE_SOURCE_CHANGED",
                    f"{file.path} changed while it was being packed.",
                    "Run the command again.",
                    stage="pack",
                )
            entry = zipfile.ZipInfo(file.path)
            entry.create_system = 3  # Unix, wherever this runs.
            archive.writestr(entry, data)
    return base64.b64encode(buffer.getvalue()).decode()
