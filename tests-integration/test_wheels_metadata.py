"""What each wheel declares: its dependencies, its version and its changelog."""

import ast
import sys
from importlib.metadata import packages_distributions

import pytest
import wheels
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# The provider's imports come with Airflow, which is not in this environment.
WITHOUT_AIRFLOW = [name for name in wheels.NAMES if name != "dpone-airflow-provider"]
NEEDED_WITHOUT_AN_IMPORT = {
    "dpone-compiler": {"tzdata"},
    "dpone-runtime": {"mssql-python", "pyodbc"},  # One or the other is loaded by its name.
}


def requirements(name):
    project = wheels.project(name)
    groups = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    return [Requirement(text) for group in groups for text in group]


def imported_modules(name):
    for path in (wheels.ROOT / "packages" / name / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def owners():
    ours = {
        f"dpone.{path.name}": [path.parts[-4]]
        for path in wheels.ROOT.glob("packages/*/src/dpone/*")
    }
    return packages_distributions() | ours


@pytest.mark.parametrize("name", WITHOUT_AIRFLOW)
def test_a_wheel_declares_exactly_what_it_imports(name, owners):
    packages = {
        ".".join(module.split(".")[: 2 if module.startswith("dpone.") else 1])
        for module in imported_modules(name)
    }
    imported = {
        canonicalize_name(owners.get(package, [package])[0])
        for package in packages - sys.stdlib_module_names
    }
    declared = {canonicalize_name(requirement.name) for requirement in requirements(name)}
    assert declared - {name} == (imported - {name}) | NEEDED_WITHOUT_AN_IMPORT.get(name, set())


@pytest.mark.parametrize("name", wheels.NAMES)
def test_ranges_between_our_wheels_are_bounded_and_admit_todays_versions(name):
    for requirement in requirements(name):
        if requirement.name in set(wheels.NAMES) - {name}:
            assert [each.operator for each in requirement.specifier] == ["~="]
            assert wheels.project(requirement.name)["version"] in requirement.specifier


@pytest.mark.parametrize("name", wheels.NAMES)
def test_the_changelog_opens_with_the_wheels_version(name):
    released, notes = wheels.release_notes(f"{name}-v{wheels.project(name)['version']}")
    assert released == name
    assert "\n- " in f"\n{notes}"


@pytest.fixture
def changelog(tmp_path, monkeypatch):
    folder = tmp_path / "packages/dpone-cli"
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").write_text('[project]\nversion = "1.1.0"')
    monkeypatch.setattr(wheels, "ROOT", tmp_path)
    return folder / "CHANGELOG.md"


def test_release_notes_are_the_newest_section(changelog):
    changelog.write_text("# Changelog\n\n## 1.1.0\n\n- New.\n\n## 1.0.0\n\n- Old.\n")
    assert wheels.release_notes("dpone-cli-v1.1.0") == ("dpone-cli", "- New.\n")


@pytest.mark.parametrize(
    ("tag", "text", "refusal"),
    [
        ("v1.1.0", "## 1.1.0\n- New.", "is not WHEEL-vVERSION"),
        ("dpone-cli-v1.2.0", "## 1.2.0\n- New.", "pyproject.toml has 1.1.0"),
        ("dpone-cli-v1.1.0", "## 1.0.0\n- Old.", "must open with `## 1.1.0`"),
        ("dpone-cli-v1.1.0", "## 1.1.0\n\n## 1.0.0\n- Old.", "and its changes"),
    ],
)
def test_a_release_needs_tag_version_and_changelog_to_agree(changelog, tag, text, refusal):
    changelog.write_text(text)
    with pytest.raises(SystemExit, match=refusal):
        wheels.release_notes(tag)
