"""Suites as a workload: their rows, their data, and their checks against the reference."""
