"""`xbench adapter check` runs a table of awkward cases that every adapter must pass."""
