"""Writes the tables of the merged feed according to the plan."""
