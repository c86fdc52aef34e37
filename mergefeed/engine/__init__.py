"""Runs a list of tasks on a database: in this process, in a worker process, or on an executor.

This package imports nothing from `merge` or `diffing`. See `findings.py`.
"""
