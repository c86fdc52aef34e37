"""Converts a TOML table to the arguments of a class or function, validated by pydantic.

Throughout, `location` names a table or key for error messages, such as "source city, tasks 2",
and `workspace` is the directory that relative paths are resolved against.
"""

import dataclasses
import difflib
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from ..errors import ConfigError
from ..workspace.layout import CONFIGURATION
from .toml_file import Table

T = TypeVar("T")

_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_DURATION_PATTERN = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([smhd])(?:ec|in|our|ay|econd|inute)?s?")
_PYDANTIC_CONFIG = ConfigDict(
    extra="forbid", coerce_numbers_to_str=True, arbitrary_types_allowed=True
)


def build_config_error(location: str, problem: str) -> ConfigError:
    """Return a ConfigError that names the file and `location`, which is empty at the top level."""
    return ConfigError(f"{join_location(CONFIGURATION, location)}: {problem}")


def join_location(*parts: str) -> str:
    """Join the non-empty `parts` of a location."""
    return ", ".join(filter(None, parts))


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a hint with the closest match for `word`, or with all `choices` if none is close."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    if close_matches := difflib.get_close_matches(word.lower(), choices_by_lowercase, n=1):
        return f"did you mean {choices_by_lowercase[close_matches[0]]}?"
    return f"the choices are {', '.join(sorted(choices_by_lowercase.values()))}"


def resolve_object(
    name: str, built_in: Mapping[str, str], kind: str, location: str, workspace: Path
) -> Any:
    """Import and return the task or provider `name`: a key of `built_in`, or `module:object`.

    `kind` is "task" or "provider", for error messages.
    """
    module_name, separator, attribute = built_in.get(name, name).partition(":")
    if name in built_in:
        return getattr(importlib.import_module(module_name), attribute)
    if not separator:
        raise build_config_error(
            location, f"unknown {kind} {name!r}; {format_suggestion(name, built_in)}"
        )
    if str(workspace) not in sys.path:
        sys.path.insert(0, str(workspace))
    # Python would reuse stale bytecode after an edit that keeps the size and the mtime's second.
    sys.dont_write_bytecode = True
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the module exists, but one of its imports is missing
        raise build_config_error(
            location, f"module {module_name} is not in {workspace} and is not installed"
        ) from None
    if not hasattr(module, attribute):
        public_names = (name for name in vars(module) if not name.startswith("_"))
        suggestion = format_suggestion(attribute, public_names)
        raise build_config_error(
            location, f"module {module_name} has no attribute {attribute}; {suggestion}"
        )
    return getattr(module, attribute)


def call_with_table(
    function: Callable[..., T],
    table: Table,
    location: str,
    workspace: Path,
    other_keys: Iterable[str] = (),
) -> T:
    """Call `function` with `table` as keyword arguments. `other_keys` only extend suggestions."""
    arguments = build_arguments(function, table, location, workspace, other_keys=other_keys)
    try:
        return function(**arguments)
    except ConfigError as error:
        raise build_config_error(location, str(error)) from None


def build_arguments(
    function: Callable[..., Any],
    table: Table,
    location: str,
    workspace: Path,
    *,
    skip_count: int = 0,
    other_keys: Iterable[str] = (),
) -> Table:
    """Return the values of `table`, converted to the parameter types of `function`.

    The first `skip_count` parameters are ignored. `other_keys` only extend suggestions.
    """
    parameters = list(inspect.signature(function).parameters.values())[skip_count:]
    named_parameters = {
        p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }
    takes_any_key = any(p.kind is p.VAR_KEYWORD for p in parameters)
    for key in table:
        if key not in named_parameters and not takes_any_key:
            raise build_config_error(
                location,
                f"unknown key {key}; {format_suggestion(key, [*named_parameters, *other_keys])}",
            )
    for key, parameter in named_parameters.items():
        if key not in table and parameter.default is parameter.empty:
            raise build_config_error(location, f"the required key {key} is missing")
    arguments = dict(table)
    for key in table.keys() & named_parameters.keys():
        expected_type = _resolve_annotation(named_parameters[key].annotation, function)
        value = validate_value(table[key], expected_type, join_location(location, key))
        arguments[key] = resolve_paths(workspace, value)
    return arguments


def _resolve_annotation(annotation: Any, function: Callable[..., Any]) -> Any:
    """Return the type of `annotation`, evaluating it if it is a string. Any if that fails."""
    if annotation is inspect.Parameter.empty:
        return Any
    if not isinstance(annotation, str):
        return annotation
    # Not get_type_hints: another parameter's type may be imported only under TYPE_CHECKING.
    for definition in getattr(function, "__mro__", [inspect.unwrap(function)]):
        module = sys.modules.get(getattr(definition, "__module__", ""))
        with suppress(NameError, AttributeError):
            return eval(annotation, {"Path": Path, **getattr(module, "__dict__", {})})
    return Any


def validate_value(value: Any, expected_type: Any, location: str) -> Any:
    """Return `value` converted to `expected_type`, or raise a ConfigError for `location`."""
    if expected_type is Any or type(value) is expected_type:
        return value
    if (
        expected_type is timedelta
        and isinstance(value, str)
        and (duration := _DURATION_PATTERN.fullmatch(value))
    ):
        return timedelta(**{_DURATION_UNITS[duration[2]]: float(duration[1])})
    if isinstance(value, str) and _is_union_with_path(expected_type):
        return Path(value)  # a str would be resolved against the working directory
    try:
        # Wrapped in a list, because TypeAdapter rejects `config` for a bare dataclass.
        adapter = TypeAdapter(list[expected_type], config=_PYDANTIC_CONFIG)
        return _validate_with_adapter(adapter, value)
    except PydanticUserError:
        return value  # pydantic cannot validate this type
    except ConfigError as error:
        raise build_config_error(location, str(error)) from None
    except ValidationError as error:
        first_error = error.errors()[0]
        # Skip the index in the wrapping list, and number list items from 1.
        path = [part + 1 if isinstance(part, int) else part for part in first_error["loc"][1:]]
        if first_error["type"] == "unexpected_keyword_argument":
            raise build_config_error(location, f"unknown key {path[-1]}") from None
        # A part with brackets, such as `list[str]`, names a member of a union and not a key.
        keys = [str(part) for part in path if "[" not in str(part)]
        problem = first_error["msg"].lower()
        raise build_config_error(", ".join([location, *keys]), problem) from None


def _is_union_with_path(expected_type: Any) -> bool:
    if get_origin(expected_type) not in (Union, UnionType):
        return False
    return any((get_origin(arg) or arg) in (Path, PathLike) for arg in get_args(expected_type))


def _validate_with_adapter(adapter: TypeAdapter[Any], value: Any) -> Any:
    try:
        return adapter.validate_python([value])[0]
    except ValidationError:
        # TOML parses an unquoted `version = 2030-01-07` as a date. Retry with dates as strings,
        # which date fields accept too.
        return adapter.validate_python([_stringify_dates(value)])[0]


def _stringify_dates(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _stringify_dates(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_stringify_dates, value))
    return str(value) if isinstance(value, date) else value


def resolve_paths(workspace: Path, value: Any) -> Any:
    """Resolve each Path in `value` against `workspace`. Backslashes are separators on any OS."""
    if isinstance(value, Path):
        return workspace / Path(str(value).replace("\\", "/")).expanduser()
    if isinstance(value, list | tuple):
        return type(value)(resolve_paths(workspace, item) for item in value)
    if isinstance(value, dict):
        return {key: resolve_paths(workspace, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value) if field.init)
        resolved = {name: resolve_paths(workspace, getattr(value, name)) for name in names}
        return dataclasses.replace(value, **resolved)
    return value
