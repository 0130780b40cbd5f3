"""Lowering turns a graph and an adapter into the one call that is checked and timed."""
