"""The rules of docs/architecture.md that a change can break without failing any other test."""

import ast
import inspect
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import gputrees
from tests.estimators.test_docstrings import LOCAL, ON_DASK

PACKAGE = Path(gputrees.__file__).parent
#: From the top down. A package may import only those after it.
LAYERS = [
    *("converters", "dask", "estimators", "loading", "exports", "explain", "storage"),
    *("builder", "prediction", "backends", "objectives", "model", "data", "arithmetic"),
]
#: These offer the public names, so they import the layers, and no layer imports them.
FRONTS = {"__init__", "__main__", "bootstrap", "cli", "ensemble", "inspection", "tree"}


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


MODULES = {name_of(path).removesuffix(".__init__"): path for path in PACKAGE.rglob("*.py")}


def imports(module):
    """All that a module imports, within functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in MODULES else node.module


def depth(module):
    """The place of a module's layer. Plain helpers, such as `arrays`, are below every layer."""
    part = (module + ".__init__").split(".")[1]
    return -1 if part in FRONTS else LAYERS.index(part) if part in LAYERS else len(LAYERS)


def test_imports_point_down():
    upward = [
        (module, imported)
        for module in MODULES
        for imported in imports(module)
        if imported in MODULES and depth(imported) < depth(module)
    ]
    assert upward == []


def test_no_modules_import_each_other():
    graph = {module: set(imports(module)) & MODULES.keys() for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_only_backends_import_their_libraries():
    libraries = {module: {name.split(".")[0] for name in imports(module)} for module in MODULES}
    users = [module for module in MODULES if libraries[module] & {"cupy", "numba"}]
    assert {module.split(".")[1] for module in users} == {"backends"}


@pytest.mark.parametrize("kind", LOCAL + ON_DASK)
def test_methods_are_defined_in_their_classes(kind):
    ours = [each for each in kind.__mro__ if each.__module__.startswith("gputrees")]
    for owner in ours:
        for name, member in vars(owner).items():
            function = getattr(member, "fget", None) or getattr(member, "fn", member)
            if inspect.isfunction(function) and not name.startswith("__"):
                assert function.__qualname__ == f"{owner.__name__}.{name}"


def test_no_method_is_attached_by_assignment():
    attached = [
        (path.name, node.lineno)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("staticmethod", "classmethod", "partialmethod")
    ]
    assert attached == []
