"""One file per output format, over one shared view of a result."""
