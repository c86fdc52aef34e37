"""Hashes a Python object together with the code that it can run.

A user function is hashed by its bytecode and by the values that it references, so editing one task
does not change the fingerprint of another. A user module is hashed by its source and by the modules
that it imports. An installed library is hashed by its list of installed files.
"""

import copyreg
import dis
import gc
import hashlib
import importlib.util
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from functools import cached_property
from itertools import pairwise
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from .libraries import find_module_file, get_library_fingerprint

_PRIMITIVE_TYPES = (type(None), bool, int, float, complex, str, bytes, type(...))
_DYNAMIC_CODE_FUNCTIONS = {"__import__", "import_module", "eval", "exec", "globals"}
# These packages open files in native code, where dependency tracking cannot observe it.
_NATIVE_IO_PACKAGES = {
    *("duckdb", "_duckdb", "h5py", "lxml", "netCDF4", "polars", "pyarrow"),
    *("fiona", "geopandas", "osmium", "pyogrio", "rasterio"),
}
_DATE_CLASSES = {"date", "datetime", "Timestamp"}
_CURRENT_DATE_METHODS = {"today", "now", "utcnow"}


def compute_fingerprint(value: object) -> str | None:
    """Return a hash of `value`, or None if some part of it cannot be compared between runs."""
    try:
        digest = _ObjectHasher().compute_digest(value)
    except Exception:  # reading an arbitrary object's state can raise any exception
        return None
    return hashlib.sha256(ascii(digest).encode()).hexdigest()[:32]


class _ObjectHasher:
    """Hashes an object graph in one depth-first traversal."""

    def __init__(self) -> None:
        self._stack_depths: dict[int, int] = {}  # by the id() of each object on the stack
        # By id(). Each entry references its object, so that the id() is not reused.
        self._code_digests: dict[int, tuple[object, str]] = {}
        self._visited_modules: set[str] = set()

    def compute_digest(self, value: Any) -> str:
        if type(value) in _PRIMITIVE_TYPES:
            return repr(value)
        if id(value) in self._stack_depths:
            return f"cycle {len(self._stack_depths) - self._stack_depths[id(value)]}"
        if id(value) in self._code_digests:
            return self._code_digests[id(value)][1]
        self._stack_depths[id(value)] = len(self._stack_depths)
        parts = [type(value).__name__, *map(self.compute_digest, self._get_components(value))]
        del self._stack_depths[id(value)]
        digest = hashlib.sha256(ascii(parts).encode()).hexdigest()
        if isinstance(value, type | FunctionType):
            self._code_digests[id(value)] = value, digest
        return digest

    def _get_components(self, value: Any) -> Any:
        """Return the values from which the digest of `value` is computed."""
        cls = type(value)
        if cls in (list, tuple):
            return value
        if cls in (set, frozenset):
            return sorted(map(self.compute_digest, value))
        if cls in (dict, MappingProxyType):
            return [part for item in value.items() for part in item]
        if isinstance(value, ModuleType):
            return self._get_module_components(value.__name__)
        if isinstance(value, FunctionType):
            return self._iter_function_components(value)
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_consts, names, value.co_exceptiontable
        if isinstance(value, type):
            return self._iter_class_components(value)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, logging.Logger):
            return [value.name]
        if hasattr(cls, "__fingerprint__"):
            return cls, value.__fingerprint__()
        if isinstance(value, staticmethod | classmethod):
            return [value.__wrapped__]
        if hasattr(cls, "cache_info"):
            return _get_cache_components(value)
        return _get_pickle_components(value)

    def _iter_function_components(self, function: FunctionType) -> Iterator[object]:
        yield function.__qualname__
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                yield cell.cell_contents
        if library := get_library_fingerprint(function.__globals__.get("__name__")):
            yield library, function.__module__
            return
        code = function.__code__
        yield code, function.__defaults__, function.__kwdefaults__, vars(function)
        names = sorted(
            {name for code_object in _iter_code_objects(code) for name in code_object.co_names}
        )
        if _DYNAMIC_CODE_FUNCTIONS.intersection(names):
            raise TypeError(f"{function.__qualname__} imports or evaluates code dynamically")
        if _reads_current_date(code):
            yield str(date.today())
        yield from self._iter_referenced_values(function.__globals__, names, set())
        for imported in _iter_imported_modules(code, function.__globals__.get("__package__")):
            yield self._get_module_components(imported)

    def _iter_referenced_values(
        self, namespace: Mapping[str, Any], names: list[str], visited_modules: set[str]
    ) -> Iterator[object]:
        """Yield the value of each of `names` in `namespace`, and in each user module among them."""
        for name in names:
            if name not in namespace or name.startswith("__"):
                continue
            value = namespace[name]
            _reject_native_io_package(getattr(value, "__module__", None))
            yield name, value
            if not isinstance(value, ModuleType) or get_library_fingerprint(value.__name__):
                continue
            if value.__name__ not in visited_modules:
                visited_modules.add(value.__name__)
                yield from self._iter_referenced_values(vars(value), names, visited_modules)

    def _iter_class_components(self, cls: type) -> Iterator[object]:
        yield cls.__qualname__
        if library := get_library_fingerprint(cls.__module__):
            yield library, cls.__module__
            return
        yield cls.__bases__, repr(vars(cls).get("__annotations__"))
        yield [(name, field.default) for name, field in getattr(cls, "model_fields", {}).items()]
        for name, member in vars(cls).items():
            is_internal = name.startswith(("__", "_abc_")) and not isinstance(member, FunctionType)
            is_slot = type(member).__name__.endswith(("_descriptor", "getter"))
            if not is_internal and not is_slot:
                yield name, member

    def _get_module_components(self, name: str) -> list[object]:
        if library := get_library_fingerprint(name):
            _reject_native_io_package(name)
            return [name, library]
        module_file = find_module_file(name)
        if name in self._visited_modules or not module_file:
            return [name]
        self._visited_modules.add(name)
        source = module_file.read_bytes()
        if module_file.suffix != ".py":
            return [name, source]
        package = name if module_file.stem == "__init__" else name.rpartition(".")[0]
        code = compile(source, module_file, "exec")
        today = str(date.today()) if _reads_current_date(code) else None
        imports = map(self._get_module_components, _iter_imported_modules(code, package))
        return [name, source, today, *imports]


def _reject_native_io_package(module: object) -> None:
    if str(module).partition(".")[0] in _NATIVE_IO_PACKAGES:
        raise TypeError(f"{module} reads files in native code, which cannot be tracked")


def _get_cache_components(cached: Any) -> list[object]:
    """Return the function that a `functools.cache` wraps, and the entries that user code added.

    On a cache hit, a task does not open the file from which the entry was computed.
    """
    if not cached.cache_info().currsize or _is_library_cache(cached):
        return [cached.__wrapped__]
    # The entries are accessible only through the garbage collector.
    return [part for part in gc.get_referents(cached) if not _is_cache_internal(part, cached)]


def _is_library_cache(cached: Any) -> bool:
    """Return whether a library created this cache, rather than user code wrapping its function."""
    if not get_library_fingerprint(cached.__module__):
        return False
    definition: object = sys.modules.get(cached.__module__)
    for name in cached.__qualname__.split("."):
        definition = getattr(definition, name, None)
    return definition is not cached.__wrapped__


def _is_cache_internal(part: object, cached: object) -> bool:
    """Return whether `part` is the attribute dictionary of `cached`, or its LRU list."""
    members = part.values() if type(part) is dict else [part]
    types = (member if isinstance(member, type) else type(member) for member in members)
    return part is vars(cached) or any(cls.__name__ == "_lru_list_elem" for cls in types)


def _get_pickle_components(value: Any) -> list[object]:
    """Return the type of `value` and the state that pickle would serialize."""
    reducer = copyreg.dispatch_table.get(type(value))
    state = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(state, str):
        return [state]
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in state)]


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and the code objects of the functions and classes nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)


def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    return [
        instruction
        for code_object in _iter_code_objects(code)
        for instruction in dis.get_instructions(code_object)
        if instruction.opname != "EXTENDED_ARG"
    ]


def _reads_current_date(code: CodeType) -> bool:
    """Return whether `code` contains a call such as `date.today()`."""
    loaded_names = [
        instruction.argval if isinstance(instruction.argval, str) else ""
        for instruction in _list_instructions(code)
        if instruction.opname.startswith("LOAD_")
    ]
    return any(
        class_name in _DATE_CLASSES and method_name in _CURRENT_DATE_METHODS
        for class_name, method_name in pairwise(loaded_names)
    )


def _iter_imported_modules(code: CodeType, package: str | None) -> Iterator[str]:
    """Yield every module that an import statement in `code` may refer to."""
    instructions = _list_instructions(code)
    # An import compiles to: load the number of leading dots, load the from-list, IMPORT_NAME.
    triples = zip(instructions, instructions[1:], instructions[2:], strict=False)
    for level, from_list, instruction in triples:
        if instruction.opname == "IMPORT_NAME":
            name = importlib.util.resolve_name("." * level.argval + instruction.argval, package)
            parts = name.split(".")
            yield from (".".join(parts[: index + 1]) for index in range(len(parts)))
            yield from (f"{name}.{member}" for member in from_list.argval or ())
