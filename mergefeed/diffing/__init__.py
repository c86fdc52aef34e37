"""Compares feeds semantically: renamed ids, reordered rows and rewritten calendars are no change.

`identities` matches each entity of the new feed with one of the old feed. `rows` and `trips` then
compare the data of the matched entities. This package builds on the staging and matching of
`merge`, which does not import it.
"""
