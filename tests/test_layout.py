import ast
import re
from pathlib import Path

import pytest

import gloam

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/gloam"


def layers():
    table = (ROOT / "docs/architecture.md").read_text().partition("## ")[0]
    return [name for cell in re.findall(r"(?m)^\| (`.*?) \|", table) for name in re.findall(r"`(\w+)`", cell)]


def parts_imported(code):
    """By a statement or by name. A relative import would hide its target, so it counts as the top."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.ImportFrom(level=0, module=module, names=names):
                modules = [f"{module}.{one.name}" for one in names]
            case ast.ImportFrom():
                modules = ["gloam"]
            case ast.Import(names=names):
                modules = [one.name for one in names]
            case ast.Call(args=[ast.Constant(str(name)), *_]) if "import" in ast.unparse(node.func):
                modules = ["gloam" if name.startswith(".") else name]
            case _:
                modules = []
        for module in modules:
            if (names := module.split("."))[0] == "gloam":
                yield names[1] if names[1:] and names[1] in layers() else "__init__"


@pytest.mark.parametrize(
    ("code", "part"),
    [
        ("import gloam.cli.commands", "cli"),
        ("def late():\n from gloam import data", "data"),
        ("from gloam import load", "__init__"),
        ("from .. import cli", "__init__"),
        ("importlib.import_module('gloam.report.pages')", "report"),
        ("importlib.import_module('.cli', 'gloam')", "__init__"),
    ],
)
def test_every_form_of_import_is_seen(code, part):
    assert [*parts_imported(code)] == [part]


def test_imports_point_down_the_architecture_pages_table():
    order = layers()
    upward = [
        f"{file.relative_to(SOURCE)} imports {imported}"
        for file in SOURCE.rglob("*.py")
        for imported in parts_imported(file.read_text())
        if order.index(imported) < order.index(file.relative_to(SOURCE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_the_only_computed_imports_are_of_the_public_names_and_of_extras():
    """The test above cannot follow them. It sees the public names' homes where they are declared."""
    computing = {
        file.relative_to(SOURCE).as_posix()
        for file in SOURCE.rglob("*.py")
        if re.search(r'(import_module|__import__)\((?!"[\w.]+"[,)])', file.read_text())
    }
    assert computing == {"__init__.py", "support/extras.py"}
    declared = {
        one.name: node.module.removeprefix("gloam.")
        for node in ast.walk(ast.parse((SOURCE / "__init__.py").read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("gloam.")
        for one in node.names
    }
    assert declared == gloam._HOMES
    assert sorted(declared) == gloam.__all__
