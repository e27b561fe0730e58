"""The source keeps to what the docs say of it."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_imports_point_down():
    table = (ROOT / "docs/architecture.md").read_text().split("## Native")[0]
    rows = [re.findall(r"`(\w+)`", line) for line in table.splitlines() if line.startswith("| ")]
    depth = {name: level for level, row in enumerate(rows) for name in row}
    for path in (ROOT / "ffx").rglob("*.py"):
        own = path.relative_to(ROOT / "ffx").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ffx") and own[0] != "_":
                for other in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    # Only the top layer may use the names that the package gathers from all.
                    assert depth.get(other, 1) >= depth[own], f"{path} imports {other}"


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page}: {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", t).replace(" ", "-").lower() for t in titles
                ]
