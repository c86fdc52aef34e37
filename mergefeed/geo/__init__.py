"""Geodesic distances, spatial indexes, and nearest-first pairing of points."""
