"""Publishes a merged feed: records it, uploads it, runs the hooks and logs the run."""
