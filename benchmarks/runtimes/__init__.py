"""Exports to the inference run-times: which work, how accurate, and how truly they are timed."""
