"""A standalone script for one row, derived from the code that measured it."""
