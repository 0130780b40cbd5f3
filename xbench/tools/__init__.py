"""Holds the tools behind commands such as `tune` and `explain`. No tool imports another."""
