"""Carries out one run: of a sole source, or of a region and its sources."""
