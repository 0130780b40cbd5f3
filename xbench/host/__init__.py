"""The machine: what it is, how busy, how fast, and whose turn it is."""
