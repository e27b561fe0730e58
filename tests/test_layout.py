"""The source keeps to what the docs say of it."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def layers():
    """Each package's row in the table of docs/architecture.md, from the top."""
    table = (ROOT / "docs/architecture.md").read_text().split("### ")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}


def imports_of(source, package):
    """What a module of ffx.`package` imports from ffx, each by the name that follows `ffx.`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{package} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from ((*name.split("."), "")[1] for name in names if name.split(".")[0] == "ffx")


def forbidden_imports(source, package):
    rows, only_for = layers(), {"reference": "ops", "_native": "ops"}

    def is_allowed(other):
        if other in only_for:
            return package == only_for[other]
        # The names that `ffx` itself gathers come from any layer, so only the top may use them.
        return rows[other] > rows[package] if other in rows else rows[package] == 0

    return {
        other for other in imports_of(source, package) if other != package and not is_allowed(other)
    }


def test_every_module_is_in_a_package_of_the_table():
    loose = {path.stem for path in (ROOT / "ffx").glob("*.py")}
    packages = {path.parent.name for path in (ROOT / "ffx").glob("*/__init__.py")}
    assert loose == {"__init__", "__main__"}
    assert packages == set(layers())


def test_imports_point_down():
    for package in layers():
        for path in (ROOT / "ffx" / package).rglob("*.py"):
            assert not forbidden_imports(path.read_text(), package), path


@pytest.mark.parametrize(
    "source",
    [
        "from ffx.fusion import Fuser",
        "import ffx.fusion.fuser",
        "def f():\n    from ffx import fusion",
        "import ffx",
        "from ffx import Fuser",
        "from ffx.tof import decode",
        "from ffx.reference.sgm import census",
        "from ffx import _native",
    ],
)
def test_an_import_that_does_not_point_down_is_found(source):
    assert forbidden_imports(source, "models")


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page}: {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", t).replace(" ", "-").lower() for t in titles
                ]
