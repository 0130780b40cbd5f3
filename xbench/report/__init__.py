"""Reports of results: one shared view of a result, and a module for each output format."""
