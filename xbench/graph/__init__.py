"""Resolved networks, in which every shape is known and every default is explicit."""
