"""Merges input databases into one output database. Has no dependency on workspaces or HTTP.

`driver.py` runs the steps in order, and `plan.py` defines the data that matching passes to writing.
docs/architecture.md has a glossary and a worked example.
"""
