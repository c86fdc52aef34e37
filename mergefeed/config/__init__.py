"""Reads and writes mergefeed.toml."""
