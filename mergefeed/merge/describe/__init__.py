"""Computes the report findings and the id map of a merge. No module here modifies the feed."""
