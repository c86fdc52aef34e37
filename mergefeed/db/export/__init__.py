"""Exports a database as GTFS, DuckDB, Parquet or SQLite."""
