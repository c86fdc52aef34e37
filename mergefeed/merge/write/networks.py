"""Converts networks to one form, because GTFS forbids routes.network_id with networks.txt."""

from ..output import Output

_NETWORK_TABLES = ("networks", "route_networks")


def convert_to_leading_form(output: Output) -> None:
    """Keep the form that the leading version uses, if it can represent every network."""
    inputs, store = output.inputs, output.store
    if not _has_both_forms(output):
        return
    uses_route_column = "network_id" in inputs.layouts[0].get("routes", ())
    # A network that has fare rules but no route can be defined only in networks.txt.
    has_empty_network = inputs.has_table("networks") and store.count_rows(
        "networks ANTI JOIN routes USING (network_id)"
    )
    if uses_route_column and not has_empty_network:
        store.execute("".join(f"DROP TABLE IF EXISTS {table};" for table in _NETWORK_TABLES))
    else:
        convert_to_network_tables(output)


def convert_to_network_tables(output: Output) -> None:
    """Move routes.network_id into networks and route_networks, if the output has both forms."""
    if not _has_both_forms(output):
        return
    for table, columns, key in (
        ("networks", "network_id", "network_id"),
        ("route_networks", "network_id, route_id", "route_id"),
    ):
        new_rows = f"SELECT DISTINCT {columns} FROM routes WHERE network_id IS NOT NULL"
        if output.inputs.has_table(table, key):
            new_rows = f"FROM ({new_rows}) ANTI JOIN {table} USING ({key})"
        output.store.append_query(table, new_rows)
    output.store.execute("ALTER TABLE routes DROP network_id")


def _has_both_forms(output: Output) -> bool:
    inputs = output.inputs
    if len(inputs.feeds) == 1 or not inputs.has_table("routes", "network_id"):
        return False
    return any(map(inputs.has_table, _NETWORK_TABLES))
