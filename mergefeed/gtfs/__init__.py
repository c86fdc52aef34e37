"""The GTFS schema, date sets and file formats. This package does not depend on a database."""
