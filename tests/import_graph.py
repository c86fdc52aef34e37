"""The static import graph of the package, including imports inside functions."""

import ast
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import mergefeed

PACKAGE_DIRECTORY = Path(mergefeed.__file__).parent


@cache
def get_module_paths():
    """Return the source file of each module of the package, by module name."""
    paths = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    return paths


def list_modules(package):
    """Return the names of `package` and of all modules in it."""
    return [name for name in get_module_paths() if f"{name}.".startswith(f"{package}.")]


@cache
def find_imports(module):
    """Return the package's modules that `module` imports at run time."""
    paths = get_module_paths()
    package = module if paths[module].stem == "__init__" else module.rpartition(".")[0]
    imports = set()
    for node in _iter_runtime_nodes(ast.parse(paths[module].read_bytes())):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{base}.{alias.name}"
                imports.add(submodule if submodule in paths else base)
    return imports & paths.keys()


def find_transitive_imports(modules):
    """Return all modules that `modules` import, directly or indirectly."""
    reachable, pending = set(), list(modules)
    while pending:
        new_modules = find_imports(pending.pop()) - reachable
        reachable |= new_modules
        pending += new_modules
    return reachable


def _iter_runtime_nodes(node):
    """Yield `node` and its descendants, except those under `if TYPE_CHECKING`."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _iter_runtime_nodes(child)
