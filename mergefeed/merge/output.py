"""The state that the steps which write the merged feed share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ..db.sql import quote_name
from ..db.store import Store
from ..gtfs import schema
from .inputs import Inputs, Relation, quote_staged_name
from .match.services import UNDATED_TABLES
from .notes import Notes
from .plan import Plan
from .renaming import build_renamed_rows_sql
from .settings import MergeSettings


@dataclass(frozen=True)
class Output:
    """The merged feed while it is being written. Its tables are in the store's main schema."""

    inputs: Inputs
    plan: Plan
    settings: MergeSettings
    notes: Notes

    @property
    def store(self) -> Store:
        return self.inputs.store

    def build_rows_sql(self, table: str, replace: Mapping[str, str] | None = None) -> Relation:
        """Return all feeds' rows of `table` with output ids. See `build_renamed_rows_sql`."""
        ids, services = self.plan.ids, self.plan.services
        replacements = dict(replace or {})
        if services and table in UNDATED_TABLES:
            for column in self.inputs.get_columns(table):
                if column.id_kind == "service" and column.is_standard:
                    replacements[column.name] = self._build_service_id_sql(table, column.name)
                elif column.id_kind == "service":
                    ids = {**ids, "service": services.undated_ids}
        if (
            self.plan.fares_v2
            and table in ("routes", "route_networks")
            and self.inputs.has_table(table, "route_id")
        ):
            replacements["network_id"] = f"""(
                SELECT min(network_id) FROM {self.plan.fares_v2.route_networks} AS planned
                WHERE planned.rank = t.rank AND planned.route_id = t.route_id)"""
        return build_renamed_rows_sql(self.inputs, table, ids, replace=replacements)

    def _build_service_id_sql(self, table: str, column: str) -> str:
        """Return SQL for the output service_id of the row `t`, even if its own id is dangling."""
        assert self.plan.services
        by_id = f"""(
            SELECT min(output_id) FROM {self.plan.services.ids} AS ids
            WHERE ids.rank = t.rank AND ids.source_id = t.{column})"""
        if table != "booking_rules":
            return by_id
        planned = f"""(
            SELECT min(service_id) FROM {self.plan.services.booking_rule_services} AS planned
            WHERE planned.rank = t.rank AND planned.source_row = t.source_row)"""
        return f"coalesce({planned}, {by_id})"

    def write_table(self, table: str, query: str) -> None:
        """Create the output `table` from `query`, whose columns have their staged names."""
        columns = self.inputs.get_columns(table)
        if not columns:
            return
        select_list = ", ".join(
            f"t.{quote_staged_name(column)} AS {quote_name(column.name)}" for column in columns
        )
        order_by = ""
        if table not in schema.TABLES:  # a non-standard table has no key to sort by on export
            order_by = ", ".join(f"t.{quote_staged_name(column)}" for column in columns)
            order_by = f"ORDER BY t.rank, t.source_row, {order_by}"
        self.store.execute(f"""
            CREATE TABLE {quote_name(table)} AS
            SELECT {select_list} FROM ({query}) AS t {order_by}""")

    def with_connection(self, connection: Store) -> "Output":
        """Return a copy that uses `connection`, another connection to the same database."""
        return replace(self, inputs=replace(self.inputs, store=connection))

    def run_in_parallel(self, *steps: Callable[["Output"], object]) -> None:
        """Run independent `steps` concurrently, each on its own connection."""

        def run_step(connection: Store, step: Callable[["Output"], object]) -> None:
            step(self.with_connection(connection))

        list(self.store.map_parallel(run_step, steps))
