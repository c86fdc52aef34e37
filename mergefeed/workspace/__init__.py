"""The files that persist between runs, and the hashes that detect when they are stale."""
