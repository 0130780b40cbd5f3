"""Spread benchmarks over a Ray cluster. Each node makes ordinary runs, which are then merged."""
