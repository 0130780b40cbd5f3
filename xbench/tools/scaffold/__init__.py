"""`xbench adapter new` writes the package of a new adapter from a template."""
