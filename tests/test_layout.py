import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/gloam"


def test_imports_point_down_the_architecture_pages_table():
    table = (ROOT / "docs/architecture.md").read_text().partition("## ")[0]
    order = [
        name for cell in re.findall(r"(?m)^\| (`.*?) \|", table) for name in re.findall(r"`(\w+)`", cell)
    ]
    upward = []
    for file in SOURCE.rglob("[!_]*.py"):
        part = file.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gloam"):
                imported = [*node.module.split("."), node.names[0].name][1]
                if order.index(imported) < order.index(part):
                    upward.append(f"{file.name} imports {imported}")
    assert upward == []
