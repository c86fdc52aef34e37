"""Loads GTFS files into a database."""
