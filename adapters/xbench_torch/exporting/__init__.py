"""Traces a torch module and records it as plain steps, for `xbench import`."""
