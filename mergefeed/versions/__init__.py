"""Decides which versions of a source are in force on which dates, and fetches and builds them.

`planner.plan_source` decides, and does no I/O. `resolver.Resolver` loads what it requests.
`store.VersionStore` holds the contents, and only `retention` deletes any.
"""
