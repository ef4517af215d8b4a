"""Reading the Python configuration inside a checkpoint as data, without executing it."""

import ast
import re
from collections.abc import Iterator
from typing import Any


def parse_config(text: str) -> dict[str, Any]:
    """Top-level assignments of plain values. Any other expression is left as its source text."""
    # Early 2.x releases stored each inherited file in turn, under a line with its path.
    text = re.sub(r"(?m)^[^\s=#]+\.py$", "", text)
    names: dict[str, Any] = {}
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
            names[target.id] = _merged(names.get(target.id), _value(statement.value, names))
    return names


def lookup(tree: Any, path: str) -> list[Any]:
    """Every value at a dotted path. A list on the way stands for each of its members."""
    if not path:
        return [tree]
    if isinstance(tree, list):
        return [value for member in tree for value in lookup(member, path)]
    key, _, rest = path.partition(".")
    return lookup(tree[key], rest) if isinstance(tree, dict) and key in tree else []


def dictionaries(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for member in tree:
            yield from dictionaries(member)


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]):
            result: dict[Any, Any] = {}
            for keyword in node.keywords:
                value = _value(keyword.value, names)
                result |= value if keyword.arg is None and isinstance(value, dict) else {keyword.arg: value}
            return result
        case ast.Dict():
            entries = zip(node.keys, node.values, strict=True)
            return {str(_value(key, names)): _value(value, names) for key, value in entries if key}
        case ast.List() | ast.Tuple():
            return [_value(member, names) for member in node.elts]
        case ast.Name() if node.id in names:
            return names[node.id]
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)


def _merged(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)) or change.get("_delete_"):
        return change
    return base | {key: _merged(base.get(key), value) for key, value in change.items()}
