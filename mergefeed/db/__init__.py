"""Stores a feed in DuckDB, with one table per GTFS file and GTFS's table and column names."""
