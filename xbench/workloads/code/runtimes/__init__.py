"""Models that are exported to an inference run-time, and held against their source."""
