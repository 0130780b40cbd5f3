"""xbench explain: measure why the rows that make a gap differ."""
