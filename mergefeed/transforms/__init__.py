"""The algorithms of the built-in tasks. Each modifies the feed in a database."""
