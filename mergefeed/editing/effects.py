"""Derives a statement's writes and external dependencies from its DuckDB query plan."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..db.store import Store

PlanNode = dict[str, Any]

_DATE_FUNCTIONS = {"current_date", "today"}
_NONDETERMINISTIC_FUNCTIONS = set(
    """now current_timestamp current_time localtime localtimestamp get_current_time
    get_current_timestamp current_localtime current_localtimestamp transaction_timestamp age ago
    random uuid uuidv4 uuidv7 gen_random_uuid""".split()
)
_NON_FILE_SCANS = {"seq_scan", "range", "generate_series", "unnest", "repeat", "json_each"}
_ROW_WRITE_OPERATORS = {"LOGICAL_INSERT", "LOGICAL_UPDATE", "LOGICAL_DELETE", "LOGICAL_MERGE_INTO"}
_LAYOUT_WRITE_OPERATORS = {"LOGICAL_CREATE_TABLE", "LOGICAL_ALTER", "LOGICAL_DROP"}
_ROW_WRITE_KEYWORDS = {"insert", "update", "delete", "truncate", "copy", "import"}
_SCHEMA_WRITE_KEYWORDS = {"create", "alter", "drop", "import"}


@dataclass
class WriteEffects:
    """The possible effects of a statement on the feed's tables."""

    tables: set[str] = field(default_factory=set)  # in lower case
    inserts: bool = False
    updates: bool = False
    deletes: bool = False
    updated_columns: set[str] | None = None  # in lower case; None if unknown
    changes_schema: bool = False

    def may_change_column(self, column: str) -> bool:
        """Return whether the statement may change the values of `column`."""
        if self.inserts or self.deletes or self.changes_schema or self.updated_columns is None:
            return True
        return column.lower() in self.updated_columns


@dataclass
class StatementEffects:
    """The writes and external dependencies of a statement."""

    write: WriteEffects | None
    reads_date: bool
    nondeterministic_operations: set[str]  # such as "now()" or "SAMPLE"
    may_read_files: bool


def find_effects(store: Store, sql: str, words: Collection[str]) -> StatementEffects:
    """Return the effects of the statement `sql`.

    If DuckDB provides no plan, they are inferred from `words`, its keywords and identifiers.
    """
    # The unoptimized plan still contains the functions that would be folded into constants.
    plan_query = "SELECT json_serialize_plan(?, skip_null := true, skip_empty := true)"
    plan = json.loads(store.fetch_value(plan_query, [sql]))
    if plan["error"] or "execute" in words:
        return _infer_effects_from_words(set(words))
    nodes = list(_walk_plan(plan))
    function_names = {_get_function_name(node) for node in nodes}
    scan_names = {_get_function_name(node) for node in nodes if node["type"] == "LOGICAL_GET"}
    nondeterministic_operations = _find_nondeterministic_calls(function_names)
    if any(node["type"] == "LOGICAL_SAMPLE" for node in nodes):
        nondeterministic_operations.add("SAMPLE")
    return StatementEffects(
        write=_find_write_effects(nodes),
        reads_date=bool(function_names & _DATE_FUNCTIONS),
        nondeterministic_operations=nondeterministic_operations,
        may_read_files=bool(scan_names - _NON_FILE_SCANS) or "attach" in words,
    )


def _find_nondeterministic_calls(names: set[str]) -> set[str]:
    """Return "name()" for each nondeterministic function. Date functions are tracked separately."""
    return {f"{name}()" for name in names & _NONDETERMINISTIC_FUNCTIONS}


def _infer_effects_from_words(words: set[str]) -> StatementEffects:
    """Return every effect that a statement with these keywords and identifiers could have."""
    write = None
    if words & (_ROW_WRITE_KEYWORDS | _SCHEMA_WRITE_KEYWORDS):
        write = WriteEffects(
            tables=words,
            inserts=True,
            updates="update" in words,
            deletes=bool(words & {"delete", "truncate"}),
            changes_schema=bool(words & _SCHEMA_WRITE_KEYWORDS),
        )
    return StatementEffects(
        write,
        reads_date=bool(words & _DATE_FUNCTIONS),
        nondeterministic_operations=_find_nondeterministic_calls(words),
        may_read_files=True,
    )


def _walk_plan(subtree: Any) -> Iterator[PlanNode]:
    """Yield every operator and expression node in `subtree`, a part of a JSON plan."""
    if isinstance(subtree, dict):
        if isinstance(subtree.get("type"), str):
            yield subtree
        subtree = [value for key, value in subtree.items() if key != "table_info"]
    if isinstance(subtree, list):
        for child in subtree:
            yield from _walk_plan(child)


def _get_function_name(node: PlanNode) -> str:
    return str(node["qname"]["path"][-1]) if "qname" in node else ""


def _find_write_effects(nodes: list[PlanNode]) -> WriteEffects | None:
    write_nodes = [
        node for node in nodes if node["type"] in _ROW_WRITE_OPERATORS | _LAYOUT_WRITE_OPERATORS
    ]
    if not write_nodes:
        return None
    write = WriteEffects(updated_columns=set())
    for node in write_nodes:
        target = node.get("table_info") or node["info"]
        if target["qualified_name"]["path"][0] != "temp" and not target.get("temporary"):
            names = (target.get(key) for key in ("table", "name", "new_table_name"))
            write.tables.update(name.lower() for name in names if name)
        if node["type"] in _LAYOUT_WRITE_OPERATORS:
            write.changes_schema = True
        elif node["type"] == "LOGICAL_MERGE_INTO":
            for when_clause in node["actions"]:
                for action in when_clause["value"]:
                    _add_action(write, action["action_type"], action, target)
        else:
            _add_action(write, node["type"], node, target)
    return write


def _add_action(write: WriteEffects, action_type: str, action: PlanNode, table: PlanNode) -> None:
    write.inserts |= action_type.endswith("INSERT")
    write.deletes |= action_type.endswith("DELETE")
    if action_type.endswith("UPDATE"):
        write.updates = True
        columns = table["columns"]["columns"]
        assert write.updated_columns is not None
        write.updated_columns.update(columns[i]["name"].lower() for i in action["columns"])
