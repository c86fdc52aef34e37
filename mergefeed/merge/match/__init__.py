"""Decides which rows are merged. No matcher reads stop times or shape points, or writes output.

A matcher takes the inputs and the ids of the kinds that it depends on, and returns *matches*, which
assign each row to a match group: see `plan.py`. `plans.py` calls the matchers in dependency order.
"""
