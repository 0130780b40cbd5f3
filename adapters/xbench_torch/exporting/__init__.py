"""Read a module for `xbench import`."""
