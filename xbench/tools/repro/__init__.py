"""`xbench repro` writes a standalone script for one row, from the code that measured the row."""
